//! The context that every kernel takes, and its parallel loops.
//!
//! A loop is split into tasks by the kernel, from shapes alone, and the threads only decide who runs which
//! task. So a result never depends on their number.

mod helpers;
mod interrupt;

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use crate::simd::{Dots, Isa};
use helpers::{Body, Pool};
pub(crate) use interrupt::{CHECKPOINT_CYCLES, Pace, checkpoint};
pub use interrupt::{interruptible, uninterrupted};

/// The least work, in rough processor cycles, that pays for a fork and a join.
pub const PARALLEL_CYCLES: usize = 16_000;

/// The most threads that a context uses, whatever it is asked for.
const MAX_THREADS: usize = 512;

/// Into how many parts each of `tasks` should be split to keep `workers` equally busy.
pub(crate) fn parts_to_balance(tasks: usize, workers: usize) -> usize {
    (1..workers).find(|parts| (tasks * parts).is_multiple_of(workers) || tasks * parts > 8 * workers).unwrap_or(workers)
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Where kernels run: an instruction set, and a limit on the threads that a loop takes from the process's pool.
/// Threads may share one.
pub struct Context {
    isa: Isa,
    /// Where it is not the best that goes with `isa`.
    dots: Option<Dots>,
    threads: usize,
    pool: Mutex<Option<Arc<Pool>>>,
}

impl Context {
    /// A context of `threads` threads, the caller's included; 0 means one per core. None starts until it is needed.
    pub fn new(threads: usize) -> Self {
        let threads = if threads == 0 { cores() } else { threads };
        Self { isa: Isa::detect(), dots: None, threads: threads.min(MAX_THREADS), pool: Mutex::new(None) }
    }

    /// The same context on another instruction set.
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa, dots: None, ..self }
    }

    /// The same context with one of the [`Dots::available`] for its instruction set.
    pub fn with_dots(self, dots: Dots) -> Self {
        assert!(Dots::available(self.isa).any(|available| available == dots));
        Self { dots: Some(dots), ..self }
    }

    /// Only integer kernels ask, since finding AMX changes the state of the process.
    pub fn dots(&self) -> Dots {
        self.dots.unwrap_or_else(|| Dots::best(self.isa))
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The most threads that work on one loop.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `body(task)` for each task. `cycles` estimates the whole loop; a small one stays on this thread.
    pub fn for_each(&self, tasks: usize, cycles: usize, body: impl Fn(usize) + Sync) {
        self.fork(tasks, cycles, self.threads, &|task, _| body(task));
    }

    /// Like [`Self::for_each`], and lends each call `per_worker` elements of `scratch`.
    ///
    /// All threads take part if `scratch` holds `per_worker * threads` elements. It must hold `per_worker`.
    pub fn for_each_with_scratch<S: Send>(
        &self,
        tasks: usize,
        cycles: usize,
        scratch: &mut [S],
        per_worker: usize,
        body: impl Fn(usize, &mut [S]) + Sync,
    ) {
        assert!(scratch.len() >= per_worker, "the scratch buffer is too small");
        let workers = scratch.len().checked_div(per_worker).unwrap_or(self.threads);
        let scratch = SharedMut::new(scratch);
        self.fork(tasks, cycles, workers, &|task, worker| {
            // SAFETY: a worker runs one task at a time, and no two have the same number.
            body(task, unsafe { scratch.slice(worker * per_worker..(worker + 1) * per_worker) });
        });
    }

    /// Calls `body(index, chunk)` for each run of `chunk_len` elements of `output`; the last may be shorter.
    pub fn for_each_chunk<T: Send>(
        &self,
        output: &mut [T],
        chunk_len: usize,
        cycles: usize,
        body: impl Fn(usize, &mut [T]) + Sync,
    ) {
        self.for_each_chunk_with_scratch::<T, ()>(output, chunk_len, cycles, &mut [], 0, |index, chunk, _| {
            body(index, chunk)
        });
    }

    /// [`Self::for_each_chunk`] with the scratch of [`Self::for_each_with_scratch`].
    pub fn for_each_chunk_with_scratch<T: Send, S: Send>(
        &self,
        output: &mut [T],
        chunk_len: usize,
        cycles: usize,
        scratch: &mut [S],
        per_worker: usize,
        body: impl Fn(usize, &mut [T], &mut [S]) + Sync,
    ) {
        let (len, chunk_len) = (output.len(), chunk_len.max(1));
        let output = SharedMut::new(output);
        self.for_each_with_scratch(len.div_ceil(chunk_len), cycles, scratch, per_worker, |index, scratch| {
            let start = index * chunk_len;
            // SAFETY: each task runs once, and their chunks do not overlap.
            body(index, unsafe { output.slice(start..start + chunk_len.min(len - start)) }, scratch);
        });
    }

    /// Calls `body(task, worker)` once for each task, with `worker < workers`.
    fn fork(&self, tasks: usize, cycles: usize, workers: usize, body: &Body) {
        let period = (tasks / (cycles / CHECKPOINT_CYCLES).max(1)).max(1);
        let watched = |task: usize, worker: usize| {
            if task.is_multiple_of(period) {
                checkpoint();
            }
            body(task, worker);
        };
        let body: &Body = if cycles < CHECKPOINT_CYCLES { body } else { &watched };
        let workers = workers.min(self.threads).min(tasks);
        match (workers > 1 && cycles >= PARALLEL_CYCLES).then(|| self.pool()).flatten() {
            Some(pool) => pool.run(tasks, workers, body),
            None => (0..tasks).for_each(|task| body(task, 0)),
        }
    }

    fn pool(&self) -> Option<Arc<Pool>> {
        let mut held = try_lock(&self.pool)?;
        if held.as_ref().is_none_or(|pool| pool.is_inherited()) {
            *held = Pool::shared();
        }
        held.clone()
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context").field("threads", &self.threads).finish_non_exhaustive()
    }
}

/// A slice that the tasks of a loop write to, for when their parts are not simple chunks.
pub(crate) struct SharedMut<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it stands for a `&mut [T]` whose parts go to different threads.
unsafe impl<T: Send> Sync for SharedMut<'_, T> {}

impl<'a, T> SharedMut<'a, T> {
    pub(crate) fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    pub(crate) fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// # Safety
    /// Nothing else may touch `range` while the result lives.
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn slice(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr().add(range.start), range.len()) }
    }
}

#[cfg(test)]
mod tests;
