//! Tensors: borrowed views, owned storage, and copies between them.

mod buffer;
mod copy;
mod element;
mod layout;
mod owned;
mod view;

pub(crate) use buffer::Buffer;
pub use element::Element;
pub(crate) use layout::Layout;
pub use layout::Shape;
pub use owned::Tensor;
pub use view::View;
