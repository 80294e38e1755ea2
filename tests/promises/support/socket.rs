//! HTTP/1.1 on a bare socket, for requests that no correct client would send.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{Gateway, TIMEOUT};

pub fn connect(gateway: &Gateway) -> TcpStream {
    let socket = TcpStream::connect(gateway.address()).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket
}

/// Begins a post on a new connection.
pub fn send_head(gateway: &Gateway, headers: &str) -> TcpStream {
    let mut socket = connect(gateway);
    let head = format!("POST /v1/vehicles/car HTTP/1.1\r\nHost: gateway\r\n{headers}\r\n\r\n");
    socket.write_all(head.as_bytes()).unwrap();
    socket
}

/// The head of the next answer.
pub fn read_head(socket: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        socket.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    String::from_utf8(head).unwrap()
}

/// All that comes until the gateway closes the connection.
pub fn read_to_close(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
