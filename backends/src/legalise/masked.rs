//! Masked accesses, lane by lane and without branches: a lane outside the mask goes to the stack.

use crate::packet::{Builder, Expr, Ty, Val};

pub fn load(b: &mut Builder, pointer: Val, mask: Val, ty: Ty) -> Val {
    let addresses = addresses(b, pointer, mask, ty);
    let load = |address| b.load(address, Ty::Data(ty.dtype(), 1));
    let scalars: Vec<Val> = addresses.into_iter().map(load).collect();
    let (loaded, zero) = (b.vector(&scalars), b.zero(ty));
    b.select(mask, loaded, zero)
}

pub fn store(b: &mut Builder, pointer: Val, value: Val, mask: Val) {
    for (lane, address) in addresses(b, pointer, mask, b.ty(value)).into_iter().enumerate() {
        let scalar = b.lane(value, lane);
        b.store(address, scalar);
    }
}

fn addresses(b: &mut Builder, pointer: Val, mask: Val, ty: Ty) -> Vec<Val> {
    let size = ty.dtype().size();
    let (bits, dummy) = (b.mask_bits(mask), b.define(Expr::Stack(size), Ty::Pointer));
    let address = |lane: usize| {
        let (bit, element) = (b.and(bits, 1i64 << lane), b.offset(pointer, lane as i64, size));
        let is_active = b.ne(bit, 0);
        b.select(is_active, element, dummy)
    };
    (0..ty.lanes()).map(address).collect()
}
