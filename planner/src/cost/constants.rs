//! The numbers in the cost model, which calibration fits.

macro_rules! costs {
    ($($(#[$doc:meta])* $name:ident = $zen_3:literal;)*) => {
        /// In cycles, unless one says otherwise.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Costs {
            $($(#[$doc])* pub $name: f64,)*
        }

        impl Costs {
            /// Rounded instruction timings of an AMD Zen 3.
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
    cycle_ns = 0.3;
    /// The issue slot of a simple operation on one register, and likewise the next three.
    operation = 0.33;
    multiplication = 0.5;
    division = 3.5;
    scalar_operation = 0.35;
    /// For one lane.
    integer_division = 10.0;
    /// Packing up to two registers into one of narrower elements.
    narrowing = 1.0;
    load = 0.5;
    store = 1.0;
    /// A load across two cache lines, beyond its slot. A store loses twice that.
    split_line = 1.0;
    shuffle = 0.7;
    /// One element moved between a lane and memory, beyond its load or store.
    insertion = 0.7;
    /// One step of a block transposition, for one register.
    transposition = 0.7;
    /// The share of loads and stores that arithmetic does not hide, or the reverse.
    port_overlap = 0.4;
    /// From a fused multiply-add to its result.
    latency = 4.0;
    /// The share of a chain's latency that the next program does not hide.
    exposed_latency = 0.4;
    /// The share of a long chain's latency that the next trip does not hide.
    trip_latency = 0.18;
    /// For each value in a trip that has no register.
    spill = 0.5;
    /// The share that each further register to a vector adds, through split masks and shuffles.
    crowding = 0.04;
    /// Moving one partial of a sum to the next register.
    rotation = 0.2;
    loop_trip = 0.6;
    loop_start = 2.0;
    /// What a loop's start costs more if its length is open.
    open_loop_start = 3.0;
    /// For each program's row in such a loop, whose address is then no constant.
    open_row = 0.5;
    /// For each piece of a tail, in each row.
    tail_piece = 1.5;
    /// One step of the butterfly that ends a reduction, beyond its arithmetic.
    butterfly = 2.0;
    /// How much faster a loop goes beside another program's.
    pipeline_gain = 0.35;
    /// For each byte that misses the level, and likewise the next two.
    past_first_cache = 0.03;
    past_second_cache = 0.02;
    past_last_cache = 0.15;
    /// How many times dearer a line is when no prefetcher sees it coming.
    stray_line = 2.0;
    /// The share of misses that arithmetic does not hide, or the reverse.
    miss_overlap = 0.5;
}
