use super::*;

/// An upload of 200 bytes that began and was last heard so many seconds ago.
fn slow(budget: &Budget, age: u64, silence: u64) -> Charge<'_> {
    let ago = |seconds| Instant::now() - Duration::from_secs(seconds);
    let mut charge = budget.open();
    charge.become_slow(ago(age), 0).unwrap();
    charge.add(200).unwrap();
    charge.note_progress(200, ago(silence));
    charge
}

#[test]
fn the_budget_sheds_the_longest_silent_upload_first_and_then_the_lagging() {
    for (wanted, expected) in [(50, ""), (200, "c"), (400, "ac"), (600, "abc")] {
        let budget = Budget::new(1000, 20);
        let mut uploads =
            [(5, 4), (20, 0), (9, 8), (5, 0)].map(|(age, silence)| slow(&budget, age, silence));
        budget.open().add(wanted).unwrap();
        let shed = uploads
            .iter_mut()
            .zip("abcd".chars())
            .filter_map(|(it, name)| it.complete().err().map(|_| name));
        assert_eq!(String::from_iter(shed), expected, "for {wanted} bytes");
        drop(uploads);
        assert_eq!(budget.used(), 0);
    }
}

#[test]
fn stalled_uploads_leave_memory_for_quick_ones() {
    let budget = Budget::new(1000, 20);
    let mut wave = [(); 20].map(|()| Some(budget.open()));
    for upload in &mut wave {
        upload.take_if(|it| it.add(50).and_then(|()| it.become_slow(Instant::now(), 0)).is_err());
    }
    assert_eq!(budget.used(), 750);
    budget.open().add(125).unwrap();
}

#[test]
fn when_all_uploads_progress_the_oldest_finishes_and_new_ones_are_refused() {
    let budget = Budget::new(1000, 20);
    let [mut oldest, mut middle, _other, mut newest] =
        [4, 3, 2, 1].map(|age| slow(&budget, age, 0));
    assert!(matches!(budget.open().add(100), Err(Refusal::MemoryFull(1000))));
    oldest.add(300).unwrap();
    assert!(newest.add(1).is_err());
    assert!(middle.complete().is_ok() && oldest.complete().is_ok());
    assert_eq!(budget.used(), 900);
}

#[test]
fn a_reservation_is_never_shed_for_an_older_upload() {
    let budget = Budget::new(1000, 20);
    let mut older = slow(&budget, 2, 0);
    let mut newer = budget.open();
    newer.reserve(500).unwrap();
    newer.become_slow(Instant::now(), 0).unwrap();
    assert!(older.add(301).is_err());
    older.add(300).unwrap();
    newer.add(500).unwrap();
    assert!(newer.complete().is_ok());
    assert_eq!(budget.used(), 1000);
}

#[test]
fn a_body_of_most_of_the_budget_needs_no_idle_gateway() {
    let budget = Budget::new(1000, 20);
    let _other = slow(&budget, 0, 0);
    assert!(budget.open().reserve(801).is_err());
    budget.open().reserve(800).unwrap();
}

#[test]
fn an_eighth_is_left_for_priority_streams_however_the_others_press() {
    let budget = Budget::new(0, 0);
    budget.set_limits(8000, 20, true);
    let mut uploads = vec![slow(&budget, 0, 0)];
    while uploads[0].add(100).is_ok() && budget.used() < 7000 {}
    assert!(budget.open().add(1).is_err());
    uploads.push(budget.open_with(true));
    uploads[1].add(1000).unwrap();
    assert_eq!(budget.used(), 8000);
}
