//! Branches and loops, for anything that owns a [`Builder`].

use super::builder::ScopeKind;
use super::{Builder, Expr, Stmt, Ty, Val};

fn giving_nothing<E>(side: impl FnOnce(&mut E)) -> impl FnOnce(&mut E) -> Vec<Val> {
    |this| {
        side(this);
        Vec::new()
    }
}

pub trait Emit: Sized {
    fn builder(&mut self) -> &mut Builder;

    fn when(&mut self, condition: Val, then: impl FnOnce(&mut Self)) {
        self.either(condition, then, |_| {});
    }

    fn either(
        &mut self,
        condition: Val,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        self.branch(condition, false, giving_nothing(then), giving_nothing(otherwise));
    }

    fn unlikely(&mut self, condition: Val, then: impl FnOnce(&mut Self)) {
        self.branch(condition, true, giving_nothing(then), |_| Vec::new());
    }

    /// The values of the side that runs. Where only one side has a vector, the other's is widened.
    fn branch(
        &mut self,
        condition: Val,
        is_rare: bool,
        then: impl FnOnce(&mut Self) -> Vec<Val>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Val>,
    ) -> Vec<Val> {
        if let Some(known) = self.builder().as_int(condition) {
            return if known != 0 { then(self) } else { otherwise(self) };
        }
        self.builder().open(if is_rare { ScopeKind::RareBranch } else { ScopeKind::Branch });
        let then_values = then(self);
        let mut then = self.builder().close();
        self.builder().open(ScopeKind::Branch);
        let otherwise_values = otherwise(self);
        let b = self.builder();
        let mut otherwise = b.close();

        let mut vars = Vec::new();
        for (&first, &second) in then_values.iter().zip(&otherwise_values) {
            let ty = if b.lanes(first) > b.lanes(second) { b.ty(first) } else { b.ty(second) };
            let var = b.declare(ty);
            for (block, mut val) in [(&mut then, first), (&mut otherwise, second)] {
                if b.ty(val) != ty {
                    let wide = b.reserve(ty);
                    block.push(Stmt::Def(wide, Expr::Splat(val)));
                    val = wide;
                }
                block.push(Stmt::Set(var, val));
            }
            vars.push(var);
        }
        b.push(Stmt::If { condition, then, otherwise, is_rare });
        vars.into_iter().map(|var| b.get(var)).collect()
    }

    /// Runs `body` until it returns false.
    fn repeat(&mut self, body: impl FnOnce(&mut Self) -> Val) {
        self.builder().open(ScopeKind::Loop);
        let again = body(self);
        let b = self.builder();
        let body = b.close();
        b.push(Stmt::Loop { body, again });
    }

    /// Runs `body` for `begin`, `begin + step`, ... while that is less than `end`.
    fn count(&mut self, begin: Val, end: Val, step: usize, body: impl FnOnce(&mut Self, Val)) {
        let b = self.builder();
        if let (Some(first), Some(end)) = (b.as_int(begin), b.as_int(end))
            && first < end
            && end - first <= step as i64
        {
            return body(self, begin);
        }
        let any = b.lt(begin, end);
        self.when(any, |this| {
            let counter = this.builder().declare(Ty::I64);
            this.builder().set(counter, begin);
            this.repeat(|this| {
                let index = this.builder().get(counter);
                body(this, index);
                let b = this.builder();
                let next = b.add(index, step as i64);
                b.set(counter, next);
                b.lt(next, end)
            });
        });
    }
}

impl Emit for Builder {
    fn builder(&mut self) -> &mut Builder {
        self
    }
}
