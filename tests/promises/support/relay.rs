//! The network between a gateway and one listener of a broker, which advertises the relay's address.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

/// The most bytes that pass at a time. It also sizes the receive buffer, in which the kernel would
/// otherwise take megabytes that have not crossed the link.
const CHUNK: usize = 64 << 10;
/// The API key of Kafka's Produce request.
const PRODUCE: u16 = 0;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy, Default)]
struct Conditions {
    delay: Duration,
    bytes_per_second: Option<u32>,
    /// Connections are numbered from 0, and those below this number move nothing.
    frozen_below: usize,
}

struct Shared {
    conditions: watch::Sender<Conditions>,
    connections: AtomicUsize,
    produce_requests: AtomicUsize,
    /// When the link has carried all that it was given. All connections share its rate.
    busy_until: Mutex<Instant>,
    tasks: Mutex<JoinSet<io::Result<()>>>,
}

impl Relay {
    /// Relays to `port` on loopback.
    pub fn to(port: u16) -> Self {
        let _context = RUNTIME.enter();
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(2 * CHUNK as u32).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(1024).unwrap();
        let shared = Arc::new(Shared {
            conditions: watch::Sender::default(),
            connections: AtomicUsize::new(0),
            produce_requests: AtomicUsize::new(0),
            busy_until: Mutex::new(Instant::now()),
            tasks: Mutex::default(),
        });
        let relay = Self { address: listener.local_addr().unwrap(), shared: Arc::clone(&shared) };
        RUNTIME.spawn(async move {
            loop {
                let Ok((client, _)) = listener.accept().await else { continue };
                let number = shared.connections.fetch_add(1, Ordering::SeqCst);
                let connection = Connection { shared: Arc::clone(&shared), number };
                shared.tasks.lock().unwrap().spawn(connection.serve(client, port));
            }
        });
        relay
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Holds each answer back, which adds `delay` to a round trip.
    pub fn delay(&self, delay: Duration) {
        self.shared.conditions.send_modify(|it| it.delay = delay);
    }

    /// Limits the requests of all connections together.
    pub fn limit_rate(&self, bytes_per_second: u32) {
        self.shared.conditions.send_modify(|it| it.bytes_per_second = Some(bytes_per_second));
    }

    /// Like a stopped broker: connections open and stay open, and what they send waits for the thaw.
    pub fn freeze(&self) {
        self.shared.conditions.send_modify(|it| it.frozen_below = usize::MAX);
    }

    /// Like a firewall that has forgotten its connections: new ones work.
    pub fn freeze_existing(&self) {
        self.shared.conditions.send_modify(|it| it.frozen_below = self.connections());
    }

    pub fn thaw(&self) {
        self.shared.conditions.send_modify(|it| it.frozen_below = 0);
    }

    /// How many were opened, closed ones included.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::SeqCst)
    }

    /// Each carries one batch.
    pub fn produce_requests(&self) -> usize {
        self.shared.produce_requests.load(Ordering::SeqCst)
    }

    /// Closes every connection, and makes the relay as new.
    pub(super) fn reset(&self) {
        let mut tasks = std::mem::take(&mut *self.shared.tasks.lock().unwrap());
        RUNTIME.block_on(tasks.shutdown());
        self.shared.conditions.send_replace(Conditions::default());
        self.shared.connections.store(0, Ordering::SeqCst);
        self.shared.produce_requests.store(0, Ordering::SeqCst);
        *self.shared.busy_until.lock().unwrap() = Instant::now();
    }
}

struct Connection {
    shared: Arc<Shared>,
    number: usize,
}

impl Connection {
    async fn serve(self, mut client: TcpStream, port: u16) -> io::Result<()> {
        self.wait_for_thaw().await;
        let mut broker = TcpStream::connect(("127.0.0.1", port)).await?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_broker, to_broker) = broker.split();
        tokio::select! {
            ended = self.pass_requests(from_client, to_broker) => ended,
            ended = self.pass_answers(from_broker, to_client) => ended,
        }
    }

    async fn wait_for_thaw(&self) -> Conditions {
        let mut conditions = self.shared.conditions.subscribe();
        *conditions.wait_for(|it| self.number >= it.frozen_below).await.unwrap()
    }

    async fn pass_requests(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        loop {
            // A request begins with the length of its rest, and the rest with the API key.
            let mut head = [0; 6];
            from.read_exact(&mut head).await?;
            let [length @ .., key_high, key_low] = head;
            self.cross_link(head.len()).await;
            to.write_all(&head).await?;
            if u16::from_be_bytes([key_high, key_low]) == PRODUCE {
                self.shared.produce_requests.fetch_add(1, Ordering::SeqCst);
            }
            let mut left = u32::from_be_bytes(length) as usize - 2;
            while left > 0 {
                let chunk = &mut buffer[..left.min(CHUNK)];
                from.read_exact(chunk).await?;
                self.cross_link(chunk.len()).await;
                to.write_all(chunk).await?;
                left -= chunk.len();
            }
        }
    }

    async fn cross_link(&self, bytes: usize) {
        let Some(rate) = self.wait_for_thaw().await.bytes_per_second else { return };
        let arrival = {
            let mut busy_until = self.shared.busy_until.lock().unwrap();
            *busy_until =
                Instant::now().max(*busy_until) + Duration::from_secs(bytes as u64) / rate;
            *busy_until
        };
        sleep_until(arrival).await;
    }

    /// Reads on while earlier answers are held back, so that their delays overlap.
    async fn pass_answers(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let (hold, mut held) = mpsc::channel(1024);
        let read = async move {
            let mut buffer = vec![0; CHUNK];
            while let Ok(len @ 1..) = from.read(&mut buffer).await {
                let due = Instant::now() + self.shared.conditions.borrow().delay;
                hold.send((due, buffer[..len].to_vec())).await.unwrap();
            }
            Ok(())
        };
        let write = async {
            while let Some((due, bytes)) = held.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                self.wait_for_thaw().await;
                to.write_all(&bytes).await?;
            }
            Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }
}
