//! Keys, hits, damage and clearing.

use super::*;

#[test]
fn a_key_depends_on_its_parts_their_order_and_their_boundaries() {
    let of =
        |parts: &[&str]| parts.iter().fold(Key::builder(), |key, part| key.part(part)).finish();
    let lists: [&[&str]; 7] =
        [&[], &[""], &["abc"], &["ab", "c"], &["a", "bc"], &["bc", "a"], &["abc", ""]];
    for left in lists {
        for right in lists {
            assert_eq!(of(left) == of(right), left == right, "{left:?} and {right:?}");
        }
    }
    let hash_of_nothing = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    assert_eq!(of(&[]).to_string(), hash_of_nothing);
}

#[test]
fn what_was_last_put_comes_back_after_reopening() {
    let (parent, cache) = new_cache(Cache::DEFAULT_MAX_BYTES);
    let reopened = Cache::inside(parent.path(), Cache::DEFAULT_MAX_BYTES);
    for len in [100_000, 0, 1, 64] {
        let payload: Vec<u8> = (0..len).map(|index| index as u8).collect();
        cache.put(&key(1), &payload);
        assert_eq!(reopened.get(&key(1)), Some(payload));
    }
    assert_eq!(cache.get(&key(2)), None);
    let info = cache.info().unwrap();
    assert_eq!((info.entries, info.bytes), (1, BLOCK));
}

#[test]
fn any_damage_is_a_miss_and_removes_the_entry() {
    let (_parent, cache) = new_cache(Cache::DEFAULT_MAX_BYTES);
    cache.put(&key(1), b"some machine code");
    let path = entry_path(&cache, 1);
    let sound = fs::read(&path).unwrap();
    let flipped = (0..sound.len()).map(|index| {
        let mut bytes = sound.clone();
        bytes[index] ^= 1 << (index % 8);
        bytes
    });
    let truncated = (0..sound.len()).map(|len| sound[..len].to_vec());
    for damaged in flipped.chain(truncated).chain([sound.repeat(2), vec![0; sound.len()]]) {
        cache.put(&key(1), b"some machine code");
        assert!(cache.get(&key(1)).is_some());
        fs::write(&path, damaged).unwrap();
        assert_eq!(cache.get(&key(1)), None);
        assert!(!path.exists());
    }
}

#[test]
fn an_entry_under_another_name_is_a_miss() {
    let (_parent, cache) = new_cache(Cache::DEFAULT_MAX_BYTES);
    cache.put(&key(1), b"code");
    fs::rename(entry_path(&cache, 1), entry_path(&cache, 2)).unwrap();
    assert_eq!(cache.get(&key(2)), None);
    assert!(!entry_path(&cache, 2).exists());
}

#[test]
fn clearing_removes_entries_and_nothing_else() {
    let (parent, cache) = new_cache(Cache::DEFAULT_MAX_BYTES);
    (0..3).for_each(|number| cache.put(&key(number), b"code"));
    let beside = parent.path().join(format!("{}.entry", key(0)));
    let others = [beside, folder(&cache).join("notes.entry"), entry_path(&cache, 9).join("inner")];
    fs::create_dir(entry_path(&cache, 9)).unwrap();
    others.iter().for_each(|path| fs::write(path, "mine").unwrap());
    fs::write(folder(&cache).join("unfinished"), "half").unwrap();

    let cleared = cache.clear().unwrap();
    assert_eq!((cleared.entries, cleared.bytes), (3, 3 * BLOCK));
    assert_eq!(cache.info().unwrap().entries, 0);
    assert!(others.iter().all(|path| path.exists()));
    assert!(!folder(&cache).join("unfinished").exists());
    cache.put(&key(0), b"new");
    assert_eq!(cache.get(&key(0)).unwrap(), b"new");
}

#[test]
fn a_put_that_fails_leaves_nothing_behind() {
    let (parent, cache) = new_cache(Cache::DEFAULT_MAX_BYTES);
    fs::create_dir(entry_path(&cache, 1)).unwrap();
    cache.put(&key(1), b"code");
    assert_eq!(cache.get(&key(1)), None);
    assert!(!folder(&cache).join("unfinished").exists());

    drop(parent);
    cache.put(&key(2), b"code");
    assert_eq!(cache.get(&key(2)), None);
}
