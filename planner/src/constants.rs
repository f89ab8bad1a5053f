//! The numbers in the cost model, which calibration fits.

macro_rules! costs {
    ($($(#[$doc:meta])* $name:ident = $zen_3:literal;)*) => {
        /// In cycles, unless one says otherwise.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Costs {
            $($(#[$doc])* pub $name: f64,)*
        }

        impl Costs {
            /// Fitted to the probes and to random kernels on an AMD Zen 3, and rounded.
            pub const ZEN_3: Self = Self { $($name: $zen_3,)* };

            /// Each number, under the name that a calibration file gives it.
            pub fn named(&mut self) -> impl Iterator<Item = (&'static str, &mut f64)> {
                [$((stringify!($name), &mut self.$name),)*].into_iter()
            }
        }
    };
}

costs! {
    /// Nanoseconds.
    cycle_ns = 0.25;
    /// The issue slot of a simple operation on one register, and likewise the next three.
    operation = 0.33;
    multiplication = 0.5;
    division = 2.8;
    scalar_operation = 0.35;
    /// For one lane.
    integer_division = 10.0;
    /// Packing up to two registers into one of narrower elements.
    narrowing = 2.5;
    load = 0.3;
    store = 0.45;
    /// A load across two cache lines, beyond its slot. A store loses twice that.
    split_line = 0.6;
    shuffle = 0.43;
    /// One element moved between a lane and memory, beyond its load or store.
    insertion = 0.8;
    /// One step of a block transposition, for one register.
    transposition = 0.9;
    /// The share of loads and stores that arithmetic does not hide, or the reverse.
    port_overlap = 0.85;
    /// From a fused multiply-add to its result.
    latency = 4.5;
    /// The share of a scalar chain's latency that the next program does not hide.
    exposed_latency = 0.42;
    /// The same for the chain of a stage's last element.
    stage_latency = 0.14;
    /// The share of a long chain's latency that the next trip does not hide.
    trip_latency = 0.18;
    /// The same where the trips are written out.
    straight_latency = 0.17;
    /// The values that a long chain keeps alive beside its result.
    live_values = 6.0;
    /// For each value in a trip that has no register.
    spill = 0.42;
    /// The share that each further register to a vector adds, through split masks and shuffles.
    crowding = 0.02;
    /// Moving one partial of a sum to the next register.
    rotation = 0.22;
    /// Updating one partial that has no register.
    partial_in_memory = 0.55;
    loop_trip = 0.47;
    loop_start = 1.7;
    /// What a loop's start costs more if its length is open.
    open_loop_start = 2.4;
    /// For each program's row in such a loop, whose address is then no constant.
    open_row = 0.5;
    /// For each piece of a tail, in each row.
    tail_piece = 0.85;
    /// One step of the butterfly that ends a reduction, beyond its arithmetic.
    butterfly = 0.37;
    /// What such a step costs more after a loop, where the next program is too far off to hide it.
    butterfly_latency = 3.5;
    /// Handing a reduction's result to all lanes.
    reduction = 3.8;
    /// How much faster a loop goes beside another program's.
    pipeline_gain = 0.3;
    /// For each byte that misses the level, and likewise the next two.
    past_first_cache = 0.035;
    past_second_cache = 0.018;
    past_last_cache = 0.16;
    /// The share of the last of those that is left with prefetches and non-temporal stores.
    prefetched = 0.6;
    /// How many times dearer a line is when no prefetcher sees it coming.
    stray_line = 1.6;
    /// The share of misses that arithmetic does not hide, or the reverse.
    miss_overlap = 0.25;
}
