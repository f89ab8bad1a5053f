//! Where the parts of a result go.

use super::Writer;
use rustc_hash::FxHashMap;
use tilex_abi::DType;
use tilex_xir::ir::{Op, Param, Subscript, Type, Value};
use tilex_xir::sym::Sym;

/// Something whose parts can be read and written.
#[derive(Clone)]
pub enum Canvas {
    Tensor { tensor: Param, at: Vec<Subscript> },
    Value(Value),
}

impl Canvas {
    /// The value that a loop carries in it.
    pub fn value(&self) -> Value {
        match self {
            Self::Value(value) => *value,
            Self::Tensor { .. } => unreachable!("a value"),
        }
    }
}

pub struct Output {
    pub canvas: Canvas,
    /// The index operation's result, which only stands for its parts.
    pub result: Value,
    /// The results of the `Map`s that lead from it to what is written, in order.
    pub work: Vec<Value>,
    /// Whether the canvas already holds the tile that a scatter starts from.
    pub is_in_place: bool,
}

impl Output {
    /// The part `at` of the canvas, if the result goes there as it is and that has a place.
    pub fn memory(&self, at: &[Subscript]) -> Option<Canvas> {
        match &self.canvas {
            Canvas::Tensor { tensor, at: outer } if self.work.is_empty() => {
                Some(Canvas::Tensor { tensor: *tensor, at: Subscript::compose(outer, at) })
            }
            Canvas::Value(_) if self.is_in_place => Some(self.canvas.clone()),
            _ => None,
        }
    }
}

impl Writer<'_> {
    pub fn blank(&mut self, ty: Type) -> Canvas {
        Canvas::Value(self.b.value(Op::Blank(ty)))
    }

    /// A tile inside a program, and a scratch tensor outside.
    pub fn temporary(&mut self, name: &str, ty: Type) -> Canvas {
        match self.is_in_program {
            true => self.blank(ty),
            false => {
                Canvas::Tensor { tensor: self.scratch(name, &ty), at: Subscript::whole(&ty.shape) }
            }
        }
    }

    /// A scratch tensor of `len` integers.
    pub fn table(&mut self, name: &str, dtype: DType, len: Sym) -> Canvas {
        let tensor = self.scratch(name, &Type { dtype, shape: vec![len.clone()] });
        Canvas::Tensor { tensor, at: vec![Subscript::prefix(len)] }
    }

    pub fn read(&mut self, canvas: &Canvas, at: &[Subscript]) -> Value {
        self.b.value(match canvas {
            Canvas::Tensor { tensor, at: outer } => {
                Op::Load { tensor: *tensor, at: Subscript::compose(outer, at) }
            }
            Canvas::Value(tile) => Op::Extract { tile: *tile, at: at.to_vec() },
        })
    }

    pub fn write(&mut self, canvas: &mut Canvas, at: &[Subscript], value: Value) {
        match canvas {
            Canvas::Tensor { tensor, at: outer } => {
                let at = Subscript::compose(outer, at);
                self.b.push(Op::Store { tensor: *tensor, at, value });
            }
            Canvas::Value(tile) => {
                *tile = self.b.value(Op::Insert { tile: *tile, at: at.to_vec(), value });
            }
        }
    }

    /// An entry of a [table](Self::table).
    pub fn get(&mut self, table: &Canvas, position: Sym) -> Sym {
        self.read(table, &[Subscript::Point(position)]).into()
    }

    pub fn set(&mut self, table: &Canvas, position: Sym, entry: Sym) {
        let Canvas::Tensor { tensor, .. } = *table else { unreachable!("a table is a tensor") };
        let (entry, dtype) = (self.int(entry), self.b.kernel()[tensor].ty.dtype);
        let entry = self.cast(entry, dtype);
        self.write(&mut table.clone(), &[Subscript::Point(position)], entry);
    }

    /// What the output gets where the part `at` of the result is `part`.
    pub fn finish(&mut self, output: &Output, at: &[Subscript], mut part: Value) -> Value {
        let mut parts = FxHashMap::from_iter([(output.result, part)]);
        for &value in &output.work {
            let Some(Op::Map(op, args)) = self.b.kernel().definition(value).cloned() else {
                unreachable!("the work is element-wise")
            };
            let of = |arg| parts.get(&arg).copied().unwrap_or_else(|| self.part(arg, at));
            let args: Vec<Value> = args.into_iter().map(of).collect();
            part = self.b.map(op, &args);
            parts.insert(value, part);
        }
        part
    }

    /// Sends the part `at` of the result to the output.
    pub fn put(&mut self, output: &mut Output, at: &[Subscript], part: Value) {
        let value = self.finish(output, at, part);
        self.write(&mut output.canvas, at, value);
    }
}
