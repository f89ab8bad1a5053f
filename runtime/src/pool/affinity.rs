//! Finds the cores that the process was given, where OpenMP has pinned the calling thread to fewer.
//!
//! With `OMP_PROC_BIND=true`, OpenMP divides the affinity mask that the process started with into
//! *places*, and pins the main thread to the first. Any thread that it starts inherits that. The
//! places together are the mask as it was, so they still respect `taskset` and cgroups.
#![allow(unsafe_code)]

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;

/// Runs `work` with this thread's pinning by OpenMP undone. Any other pinning is the user's, and stays.
pub fn unpinned<T>(work: impl FnOnce() -> T) -> T {
    let Ok(own) = sched_getaffinity(None) else { return work() };
    // SAFETY: it only reads a property of the system.
    let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    // Asking would start an OpenMP runtime that has not started yet.
    if own.count() as libc::c_long >= online {
        return work();
    }
    let Some(places) = places().filter(|places| places.first().map(mask) == Some(own)) else {
        return work();
    };
    // If either fails, threads run on other cores than was meant, which costs only time.
    let _ = sched_setaffinity(None, &mask(places.iter().flatten()));
    let outcome = work();
    let _ = sched_setaffinity(None, &own);
    outcome
}

fn mask<'a>(cpus: impl IntoIterator<Item = &'a c_int>) -> CpuSet {
    let mut mask = CpuSet::new();
    let cpus = cpus.into_iter().map(|&cpu| cpu as usize);
    cpus.filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| mask.set(cpu));
    mask
}

/// The CPUs of each place, if the process has loaded an OpenMP runtime.
fn places() -> Option<Vec<Vec<c_int>>> {
    type Count = unsafe extern "C" fn() -> c_int;
    type Size = unsafe extern "C" fn(c_int) -> c_int;
    type List = unsafe extern "C" fn(c_int, *mut c_int);
    // SAFETY: the types are those of OpenMP 4.5, and each list has the room that `size` asks for.
    unsafe {
        let find = |name: &CStr| {
            Some(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())).filter(|found| !found.is_null())
        };
        let count = transmute::<*mut c_void, Count>(find(c"omp_get_num_places")?);
        let size = transmute::<*mut c_void, Size>(find(c"omp_get_place_num_procs")?);
        let list = transmute::<*mut c_void, List>(find(c"omp_get_place_proc_ids")?);
        let cpus = |place| {
            let mut cpus = vec![0; usize::try_from(size(place)).ok()?];
            list(place, cpus.as_mut_ptr());
            Some(cpus)
        };
        (0..count()).map(cpus).collect()
    }
}
