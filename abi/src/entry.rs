//! How the runtime calls compiled code.
//!
//! An object exports two C functions. `slots` is an array of `i64` laid out by [`Slots`].
//!
//! ```c
//! void    tilex_query(const int64_t *slots, int64_t threads, int64_t *answer);
//! int32_t tilex_run(const int64_t *slots, void *shared, void *local,
//!                   int64_t phase, int64_t begin, int64_t end);
//! ```
//!
//! `tilex_query` fills `answer` as [`Query`] describes. `tilex_run` runs the work items
//! `begin..end` of one phase, in order, and returns 0 or a [`FaultKind`](crate::FaultKind). Ranges
//! of one phase may run at the same time, each with its own `local` workspace; a phase must end
//! before the next one starts. On failure `local` starts with a [`Fault`](crate::Fault).

use crate::Strides;
use crate::{ParameterKind, Signature};
use smallvec::{SmallVec, smallvec};

/// Alignment of both workspaces, in bytes.
pub const WORKSPACE_ALIGN: usize = 64;

/// The names of the two entries.
pub mod symbols {
    pub const QUERY: &str = "tilex_query";
    pub const RUN: &str = "tilex_run";
}

/// Positions in the answer of `tilex_query`.
pub struct Query;

impl Query {
    /// Bytes of the workspace that all threads share. Saturates rather than overflows.
    pub const SHARED_BYTES: usize = 0;
    /// Bytes of each thread's workspace, the fault record included. Saturates too.
    pub const LOCAL_BYTES: usize = 1;

    /// How many work items `phase` has.
    pub const fn items(phase: usize) -> usize {
        2 + 2 * phase
    }

    /// How many items make a task, at least 1. A phase with one task should wake no thread.
    pub const fn grain(phase: usize) -> usize {
        3 + 2 * phase
    }

    /// The length of the answer.
    pub const fn len(phases: usize) -> usize {
        Self::items(phases)
    }
}

/// What compiled code may assume about where its arguments lie.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Addressing {
    /// By parameter. `Dense` for a scalar.
    pub strides: SmallVec<[Strides; 16]>,
    /// By dim: how many axes a `*B` dim still has once neighbours are merged wherever every tensor
    /// allows it. 1 for any other dim.
    pub batch_axes: SmallVec<[usize; 8]>,
    /// Pairs of parameters `(input, output)` that are exactly the same elements, sorted. Nothing
    /// else overlaps an output.
    pub in_place: SmallVec<[(usize, usize); 2]>,
}

impl Addressing {
    /// Dense tensors that do not overlap.
    #[inline]
    pub fn dense(signature: &Signature) -> Self {
        Self {
            strides: smallvec![Strides::Dense; signature.parameters.len()],
            batch_axes: smallvec![1; signature.dims.len()],
            in_place: SmallVec::new(),
        }
    }
}

/// Where each argument sits in the `slots` array. Bound dims and scalars keep their slots.
#[derive(Clone, Debug)]
pub struct Slots {
    parameters: usize,
    batch_sizes: SmallVec<[usize; 8]>,
    strides: SmallVec<[usize; 8]>,
    count: usize,
}

impl Slots {
    #[inline]
    pub fn new(signature: &Signature, addressing: &Addressing) -> Self {
        let parameters = signature.parameters.len();
        let mut count = parameters + signature.dims.len();
        let mut reserve = |slots: usize| {
            count += slots;
            count - slots
        };
        let batch_sizes = addressing.batch_axes.iter().map(|&axes| reserve(axes)).collect();
        let strides = (signature.parameters.iter())
            .map(|parameter| match &parameter.kind {
                ParameterKind::Scalar { .. } => reserve(0),
                ParameterKind::Tensor { shape, .. } => {
                    let batch = signature.batch_of(shape);
                    reserve(shape.len() + batch.map_or(0, |dim| addressing.batch_axes[dim] - 1))
                }
            })
            .collect();
        Self { parameters, batch_sizes, strides, count }
    }

    /// The address of a tensor's first element, or a scalar's [bits](crate::Scalar::bits).
    #[inline]
    pub fn parameter(&self, parameter: usize) -> usize {
        parameter
    }

    /// The value of a dim. For a batch, the product of its axes.
    #[inline]
    pub fn dim(&self, dim: usize) -> usize {
        self.parameters + dim
    }

    /// The size of one of a batch's axes. Read only where it has more than one.
    #[inline]
    pub fn batch_size(&self, dim: usize, axis: usize) -> usize {
        self.batch_sizes[dim] + axis
    }

    /// A tensor's stride in elements, which may be zero or negative. `axis` counts each of a
    /// batch's axes, then the other declared axes.
    #[inline]
    pub fn stride(&self, parameter: usize, axis: usize) -> usize {
        self.strides[parameter] + axis
    }

    /// The length of the array.
    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }
}
