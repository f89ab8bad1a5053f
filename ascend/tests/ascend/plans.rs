//! Forced factors change the tiling and no result, and the launcher refuses those past a limit.

use crate::library::source_of;
use crate::support::{Subject, program};
use tilex_ascend::Refusal;
use tilex_ascend::model::{Error, Options};

fn rmsnorm(plan: &str) -> Subject {
    Subject::new(source_of("rmsnorm"), &format!("plan={plan}"))
}

#[test]
fn each_factor_can_be_forced() {
    // The variant, the cores, the parts, the rows or the elements of a tile, and the buffers.
    for (plan, expected) in [
        ("", ("batched", 4, 1, 5, 1)),
        ("cores=2,batch=3,buffers=2,layout=packed", ("batched and packed", 2, 1, 3, 2)),
        ("distribution=local,chunk=128,buffers=1", ("resident", 4, 1, 128, 1)),
        ("chunk=128,buffers=1", ("resident", 4, 1, 128, 1)),
        ("parts=3", ("streamed", 4, 3, 128, 2)),
        ("materialise=stream,parts=3", ("streamed", 4, 3, 128, 2)),
    ] {
        let subject = rmsnorm(plan);
        let call = subject.call("R=19 N=301 odd=0");
        subject.agree(&call, 4).unwrap();
        let it = subject.plan(&call, 4).phases.remove(0).taken.unwrap();
        let size = it.batch.or(it.chunk).unwrap();
        assert_eq!((&*it.variant, it.cores, it.parts, size, it.buffers), expected, "{plan}");
    }
}

#[test]
fn a_forced_factor_is_not_given_the_planners_reason() {
    for (plan, expected) in [
        ("", &[][..]),
        ("batch=3,layout=packed", &["batch=3", "layout=packed"]),
        ("parts=3,chunk=128,buffers=1", &["parts=3", "chunk=128", "buffers=1"]),
    ] {
        let (program, _) = program(source_of("rmsnorm"), &format!("plan={plan}")).unwrap();
        let report = program.plan(&[Some(19), Some(301)], 4).unwrap().to_string();
        let forced = report.lines().filter_map(|line| Some(line.split_once("  forced")?.0.trim()));
        assert_eq!(Vec::from_iter(forced), expected, "{report}");
    }
}

#[test]
fn a_note_names_a_factor_that_does_not_apply() {
    for (plan, note) in [
        ("", None),
        ("width=8", Some("a CPU's")),
        ("batch=8,distribution=local", Some("`batch` does not apply")),
        ("batch=8,parts=2", Some("no `chunk` or `parts`")),
    ] {
        let (program, _) = program(source_of("rmsnorm"), &format!("plan={plan}")).unwrap();
        let notes = program.plan(&[Some(19), Some(301)], 4).unwrap().phases.remove(0).notes;
        assert_eq!(notes.len(), note.iter().len(), "{plan}: {notes:?}");
        assert!(note.is_none_or(|note| notes[0].contains(note)), "{plan}: {notes:?}");
    }
}

#[test]
fn element_wise_work_can_be_kept_in_rows() {
    let subject = Subject::new(source_of("swiglu"), "plan=layout=padded");
    let call = subject.call("R=19 N=301 odd=0");
    subject.agree(&call, 2).unwrap();
    assert_eq!(subject.plan(&call, 2).phases.remove(0).taken.unwrap().variant, "batched");
}

#[test]
fn a_factor_past_a_limit_is_refused_by_its_name() {
    let subject = rmsnorm("batch=256");
    for (shape, limit) in [("R=900 N=2000", "bytes of UB"), ("R=900 N=16", "repeats")] {
        let outcome = subject.simulate(&subject.call(shape), Options::default()).0;
        let Err(Error::Refused(Refusal::Limit(_, why))) = outcome else { panic!("{outcome:?}") };
        assert!(why.contains(limit) && why.contains("`batch`"), "{why}");
    }
}

#[test]
fn default_plans_keep_to_the_limits_at_any_size() {
    let random = &mut fastrand::Rng::with_seed(17);
    for (name, dtype) in [
        ("layernorm", "f32"),
        ("masked_softmax", "bf16"),
        ("rope_interleaved", "f16"),
        ("route_topk", "f32"),
    ] {
        let (program, kernel) =
            program(source_of(name), &format!("kernel={name} T={dtype}")).unwrap();
        for _ in 0..5000 {
            let bits = 36 / kernel.dims.len().min(3) as u32;
            let dims = Vec::from_iter(
                kernel.dims.values().map(|_| random.i64(1..=1 << bits) >> random.u32(..bits) | 1),
            );
            let demands = program.demands(&dims, random.i64(1..=48));
            assert!(demands.is_ok(), "{name} at {dims:?}: {demands:?}");
        }
    }
}
