//! Passes over a finished function.

use super::{Builder, Emit, Expr, Function, Stmt, Val, Var, walk};
use cranelift_entity::{EntitySet, SecondaryMap};

/// Copies a function through a [`Builder`], letting a hook stand in for some of its statements.
pub struct Rewriter<'a> {
    pub source: &'a Function,
    pub b: Builder,
    vals: SecondaryMap<Val, Option<Val>>,
}

/// Returns whether it has dealt with the statement, which still refers to the source's values.
type Hook<'h> = dyn Fn(&mut Rewriter, &Stmt) -> bool + 'h;

impl Emit for Rewriter<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.b
    }
}

impl<'a> Rewriter<'a> {
    pub fn run(source: &'a Function, hook: &Hook) -> Function {
        let params: Vec<_> = source.params.iter().map(|&param| source.vals[param]).collect();
        let mut this = Self {
            source,
            b: Builder::new(&source.name, &params, source.returns),
            vals: SecondaryMap::new(),
        };
        // Parameters and variables keep their numbers.
        source.params.iter().for_each(|&param| this.bind(param, param));
        for &ty in source.vars.values() {
            this.b.declare(ty);
        }
        this.block(&source.body, hook);
        Function { is_exported: source.is_exported, ..this.b.finish() }
    }

    /// What stands for a value of the source.
    pub fn val(&self, val: Val) -> Val {
        self.vals[val].expect("a value is defined before its use")
    }

    pub fn bind(&mut self, val: Val, copy: Val) {
        self.vals[val] = Some(copy);
    }

    /// A statement without inner blocks, in terms of the copy's values.
    pub fn renamed(&self, stmt: &Stmt) -> Stmt {
        let mut stmt = stmt.clone();
        stmt.operands_mut().into_iter().for_each(|operand| *operand = self.val(*operand));
        stmt
    }

    fn block(&mut self, block: &[Stmt], hook: &Hook) -> Vec<Val> {
        for stmt in block {
            if hook(self, stmt) {
                continue;
            }
            match stmt {
                Stmt::If { condition, then, otherwise, is_rare } => {
                    self.branch(
                        self.val(*condition),
                        *is_rare,
                        |this| this.block(then, hook),
                        |this| this.block(otherwise, hook),
                    );
                }
                Stmt::Loop { body, again } => self.repeat(|this| {
                    this.block(body, hook);
                    this.val(*again)
                }),
                _ => match self.renamed(stmt) {
                    Stmt::Def(val, expr) => {
                        let copy = self.b.define(expr, self.source.vals[val]);
                        self.bind(val, copy);
                    }
                    renamed => self.b.push(renamed),
                },
            }
        }
        Vec::new()
    }
}

/// Drops the definitions and variables that nothing reads.
pub fn remove_unused(function: &mut Function) {
    let mut definitions: SecondaryMap<Val, Option<&Expr>> = SecondaryMap::new();
    let mut assigned: SecondaryMap<Var, Vec<Val>> = SecondaryMap::new();
    let mut work = Vec::new();
    walk(&function.body, &mut |stmt| match stmt {
        Stmt::Def(val, expr) => {
            definitions[*val] = Some(expr);
            work.extend(matches!(expr, Expr::Call(..)).then_some(*val));
        }
        Stmt::Set(var, val) => assigned[*var].push(*val),
        _ => work.extend(stmt.operands()),
    });
    let (mut vals, mut vars) = (EntitySet::new(), EntitySet::new());
    while let Some(val) = work.pop() {
        match definitions[val].filter(|_| vals.insert(val)) {
            Some(Expr::Get(var)) if vars.insert(*var) => work.extend(&assigned[*var]),
            Some(expr) => work.extend(expr.operands()),
            None => {}
        }
    }
    sweep(&mut function.body, &vals, &vars);
}

fn sweep(block: &mut Vec<Stmt>, vals: &EntitySet<Val>, vars: &EntitySet<Var>) {
    block.retain_mut(|stmt| match stmt {
        Stmt::Def(val, _) => vals.contains(*val),
        Stmt::Set(var, _) => vars.contains(*var),
        Stmt::If { then, otherwise, .. } => {
            sweep(then, vals, vars);
            sweep(otherwise, vals, vars);
            !then.is_empty() || !otherwise.is_empty()
        }
        Stmt::Loop { body, .. } => {
            sweep(body, vals, vars);
            true
        }
        _ => true,
    });
}
