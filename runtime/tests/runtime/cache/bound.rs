//! The size bound.

use super::*;

#[test]
fn the_least_recently_used_entries_go_first() {
    let (_parent, cache) = new_cache(8 * BLOCK);
    (0..8).for_each(|number| cache.put(&key(number), b"code"));
    assert_eq!(cache.info().unwrap().entries, 8);
    assert!(cache.get(&key(0)).is_some());
    cache.put(&key(8), b"code");
    let kept: Vec<_> = (0..9).filter(|&number| entry_path(&cache, number).exists()).collect();
    assert_eq!(kept, [0, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn the_bound_holds_after_every_put_even_with_a_damaged_ledger() {
    let (_parent, cache) = new_cache(20 * BLOCK);
    let ledger = folder(&cache).join("ledger");
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..400 {
        let (number, payload) = (random.u64(..50), vec![round as u8; random.usize(..20_000)]);
        cache.put(&key(number), &payload);
        assert_eq!(cache.get(&key(number)), Some(payload));
        assert!(cache.info().unwrap().bytes <= 20 * BLOCK);
        match random.u8(..20) {
            0 => fs::remove_file(&ledger).unwrap(),
            1 => fs::write(&ledger, [0; 16]).unwrap(),
            _ => {}
        }
    }
}

#[test]
fn a_put_scans_the_folder_only_when_the_running_total_passes_the_bound() {
    let (_parent, cache) = new_cache(8 * BLOCK);
    cache.put(&key(0), b"code");
    // Any scan would evict this.
    let unrecorded = entry_path(&cache, 99);
    fs::write(&unrecorded, vec![0; 9 * BLOCK as usize]).unwrap();
    (1..8).for_each(|number| cache.put(&key(number), b"code"));
    assert!(unrecorded.exists());
    cache.put(&key(8), b"code");
    assert!(!unrecorded.exists());
}

#[test]
fn an_entry_past_the_bound_is_not_stored_and_evicts_nothing() {
    let (_parent, cache) = new_cache(2 * BLOCK);
    cache.put(&key(0), b"code");
    cache.put(&key(1), &[0; 2 * BLOCK as usize]);
    assert!(cache.get(&key(0)).is_some() && !entry_path(&cache, 1).exists());
}

#[test]
fn a_lowered_bound_applies_from_the_next_put() {
    let (parent, cache) = new_cache(Cache::DEFAULT_MAX_BYTES);
    (0..20).for_each(|number| cache.put(&key(number), b"code"));
    Cache::inside(parent.path(), BLOCK).put(&key(20), b"code");
    assert_eq!(cache.info().unwrap().entries, 1);
    assert!(cache.get(&key(20)).is_some());
}
