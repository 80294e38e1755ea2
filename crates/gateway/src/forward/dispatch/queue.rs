//! The blobs that wait for one partition, sorted by vehicle.
//!
//! The promise is order for each vehicle, so a vehicle that must wait holds up no other. One is
//! **free** while none of its blobs is in flight, and may then go with any producer. One is
//! **held** while its first waiting blob waits for the store.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::{Add, Sub};
use std::time::Instant;

use super::ports::{Blob, Position};
use super::rules::Rule;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub records: usize,
    pub bytes: usize,
}

impl Load {
    fn of<R>(blob: &Blob<R>) -> Self {
        Self { records: 1, bytes: blob.size }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { records: self.records + other.records, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { records: self.records - other.records, bytes: self.bytes - other.bytes }
    }
}

pub(super) struct Queue<R> {
    /// Each vehicle that has a blob here or in flight.
    vehicles: HashMap<u32, Vehicle<R>>,
    /// The free ones, by the position of their first blob.
    free: BTreeMap<Position, u32>,
    /// Likewise the held ones, none of which counts as free.
    held: BTreeMap<Position, u32>,
    load: Load,
    free_load: Load,
    held_load: Load,
}

struct Vehicle<R> {
    waiting: VecDeque<Blob<R>>,
    load: Load,
    in_flight: usize,
    /// The latest of its blobs that has been in flight.
    latest_taken: Position,
}

impl<R> Vehicle<R> {
    fn first_if_free(&self) -> Option<Position> {
        let is_free = self.in_flight == 0 || !Rule::OneProducerForAVehicle.holds();
        self.first_ready().filter(|_| is_free).map(|blob| blob.position)
    }

    fn first_if_held(&self) -> Option<Position> {
        let first = self.waiting.front().filter(|blob| blob.is_unstored());
        first.filter(|_| Rule::ObjectBeforeRecord.holds()).map(|blob| blob.position)
    }

    fn first_ready(&self) -> Option<&Blob<R>> {
        self.waiting.front().filter(|_| self.first_if_held().is_none())
    }
}

impl<R> Queue<R> {
    pub(super) fn new() -> Self {
        Self {
            vehicles: HashMap::new(),
            free: BTreeMap::new(),
            held: BTreeMap::new(),
            load: Load::default(),
            free_load: Load::default(),
            held_load: Load::default(),
        }
    }

    pub(super) fn load(&self) -> Load {
        self.load
    }

    /// What the held vehicles have.
    pub(super) fn held_load(&self) -> Load {
        self.held_load
    }

    /// What the others have.
    pub(super) fn ready_load(&self) -> Load {
        self.load - self.held_load
    }

    pub(super) fn oldest_held(&self) -> Option<&Blob<R>> {
        self.vehicles[self.held.values().next()?].waiting.front()
    }

    /// What the free vehicles have, and those in `busy`, with since when the oldest has waited.
    pub(super) fn available(&self, busy: &[u32]) -> Option<(Load, Instant)> {
        let busy = busy.iter().map(|vehicle| &self.vehicles[vehicle]);
        let busy = busy.filter(|vehicle| vehicle.first_if_held().is_none());
        let load = busy.clone().fold(self.free_load, |sum, vehicle| sum + vehicle.load);
        let oldest_free = self.free.values().take(1).map(|vehicle| &self.vehicles[vehicle]);
        let firsts = oldest_free.chain(busy).filter_map(|vehicle| vehicle.waiting.front());
        firsts.map(|blob| blob.checked_at).min().map(|since| (load, since))
    }

    pub(super) fn oldest_free_vehicle(&self) -> Option<u32> {
        self.free.values().next().copied()
    }

    /// `None` if the vehicle is held.
    pub(super) fn first_of(&self, vehicle: u32) -> Option<&Blob<R>> {
        self.vehicles.get(&vehicle)?.first_ready()
    }

    /// Calls `update` on the blob at `position`, if that waits here.
    pub(super) fn update(
        &mut self,
        vehicle: u32,
        position: Position,
        update: impl FnOnce(&mut Blob<R>),
    ) {
        self.change(vehicle, |vehicle| {
            if let Ok(at) = vehicle.waiting.binary_search_by_key(&position, |blob| blob.position) {
                let blob = &mut vehicle.waiting[at];
                let others = vehicle.load - Load::of(blob);
                update(blob);
                vehicle.load = others + Load::of(blob);
            }
        });
    }

    pub(super) fn push(&mut self, blob: Blob<R>) {
        self.change(blob.vehicle, |vehicle| {
            vehicle.load = vehicle.load + Load::of(&blob);
            vehicle.waiting.push_back(blob);
        });
    }

    /// The vehicle's first blob, which counts as in flight until [`land`](Self::land) or
    /// [`put_back`](Self::put_back).
    pub(super) fn take(&mut self, vehicle: u32) -> Option<Blob<R>> {
        self.change(vehicle, |vehicle| {
            let blob = vehicle.waiting.pop_front()?;
            vehicle.load = vehicle.load - Load::of(&blob);
            vehicle.in_flight += 1;
            vehicle.latest_taken = vehicle.latest_taken.max(blob.position);
            Some(blob)
        })
    }

    /// One of the vehicle's blobs is out of the lane for good.
    pub(super) fn land(&mut self, vehicle: u32) {
        self.change(vehicle, |vehicle| vehicle.in_flight -= 1);
    }

    pub(super) fn put_back(&mut self, blob: Blob<R>) {
        self.change(blob.vehicle, |vehicle| {
            let at = vehicle.waiting.partition_point(|other| {
                other.position < blob.position || !Rule::ReturnedBlobsGoFirst.holds()
            });
            vehicle.in_flight -= 1;
            vehicle.load = vehicle.load + Load::of(&blob);
            vehicle.waiting.insert(at, blob);
        });
    }

    /// Removes the blobs that wait, but for those that a later blob in flight may yet come back to.
    pub(super) fn drain(&mut self) -> Vec<Blob<R>> {
        let mut blobs = Vec::with_capacity(self.load.records);
        let keys =
            self.vehicles.iter().filter(|(_, it)| !it.waiting.is_empty()).map(|(&key, _)| key);
        for key in Vec::from_iter(keys) {
            self.change(key, |vehicle| {
                let may_return = vehicle.in_flight > 0 && Rule::OnlyLatestBlobsAreLeft.holds();
                let kept = vehicle
                    .waiting
                    .partition_point(|it| may_return && it.position < vehicle.latest_taken);
                for blob in vehicle.waiting.drain(kept..) {
                    vehicle.load = vehicle.load - Load::of(&blob);
                    blobs.push(blob);
                }
            });
        }
        blobs
    }

    pub(super) fn blobs(&self) -> impl Iterator<Item = &Blob<R>> {
        self.vehicles.values().flat_map(|vehicle| &vehicle.waiting)
    }

    pub(super) fn records_mut(&mut self) -> impl Iterator<Item = &mut R> {
        self.vehicles.values_mut().flat_map(|it| &mut it.waiting).map(|blob| &mut blob.record)
    }

    /// Changes one vehicle, and keeps the index and the sums true.
    fn change<T>(&mut self, key: u32, change: impl FnOnce(&mut Vehicle<R>) -> T) -> T {
        let vehicle = self.vehicles.entry(key).or_insert_with(|| Vehicle {
            waiting: VecDeque::with_capacity(1),
            load: Load::default(),
            in_flight: 0,
            latest_taken: 0,
        });
        let first_before = vehicle.first_if_free();
        let held_before = vehicle.first_if_held();
        let load_before = vehicle.load;
        let result = change(vehicle);
        let first = vehicle.first_if_free();

        self.load = self.load + vehicle.load - load_before;
        if let Some(position) = first_before {
            self.free_load = self.free_load - load_before;
            self.free.remove(&position);
        }
        if let Some(position) = first {
            self.free_load = self.free_load + vehicle.load;
            self.free.insert(position, key);
        }
        if let Some(position) = held_before {
            self.held_load = self.held_load - load_before;
            self.held.remove(&position);
        }
        if let Some(position) = vehicle.first_if_held() {
            self.held_load = self.held_load + vehicle.load;
            self.held.insert(position, key);
        }
        if vehicle.waiting.is_empty() && vehicle.in_flight == 0 {
            self.vehicles.remove(&key);
        }
        result
    }
}
