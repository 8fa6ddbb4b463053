//! ONNX Runtime's graphs, values and logger. Each handle is borrowed for `'a`.

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use st_zrt_sys::{Api, GraphHandle, LoggerHandle, NodeHandle, OpAttrHandle, ValueHandle, ValueInfoHandle};
use st_zrt_sys::{LoggingLevel, OnnxType, OpAttrType};

use crate::status::{Result, c_string, text};

/// That of ONNX Runtime 1.24, the first that tells a scalar from a tensor of unknown rank.
pub const API_VERSION: u32 = 24;

static API: AtomicPtr<Api> = AtomicPtr::new(null_mut());

pub fn use_api(table: *const Api) {
    API.store(table.cast_mut(), Ordering::Release);
}

pub fn api() -> &'static Api {
    // SAFETY: the factory sets it before all else, and the table is static.
    unsafe { &*API.load(Ordering::Acquire) }
}

/// Calls a function of the table.
macro_rules! call {
    ($name:ident($($arg:expr),*)) => {
        // SAFETY: as the crate's comment says.
        unsafe { $crate::status::check($crate::ort::api().$name()($($arg),*)) }
    };
}

/// Calls one whose last parameter is `out`. An enum is read as an integer, since a later version may have more values.
macro_rules! get {
    ($name:ident($($arg:expr),*) -> $out:ty) => {{
        let mut out = <$out>::default();
        $crate::ort::call!($name($($arg,)* (&raw mut out).cast())).map(|()| out)
    }};
}

/// Calls the two that give the length of a list of handles, and the list.
macro_rules! list {
    ($count:ident, $fill:ident, $owner:expr, $item:ty) => {{
        let mut items = vec![null(); get!($count($owner.0) -> usize)?];
        if !items.is_empty() {
            call!($fill($owner.0, items.as_mut_ptr(), items.len()))?;
        }
        Ok(items.into_iter().map(<$item>::new).collect())
    }};
}

macro_rules! handle {
    ($name:ident, $raw:ty) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name<'a>(pub *const $raw, PhantomData<&'a ()>);

        impl $name<'_> {
            pub fn new(raw: *const $raw) -> Self {
                Self(raw, PhantomData)
            }
        }
    };
}

pub(crate) use {call, get};

handle!(Graph, GraphHandle);
handle!(Node, NodeHandle);
handle!(Attribute, OpAttrHandle);
// It is NULL for an input or an output that is left out.
handle!(ValueInfo, ValueInfoHandle);
handle!(Value, ValueHandle);

fn borrowed<'a>(pointer: *const c_char) -> &'a CStr {
    // SAFETY: a name lasts as long as what it is of.
    unsafe { text(pointer) }
}

impl<'a> Graph<'a> {
    pub fn nodes(self) -> Result<Vec<Node<'a>>> {
        list!(graph__get_num_nodes, graph__get_nodes, self, Node)
    }

    pub fn inputs(self) -> Result<Vec<ValueInfo<'a>>> {
        list!(graph__get_num_inputs, graph__get_inputs, self, ValueInfo)
    }

    pub fn outputs(self) -> Result<Vec<ValueInfo<'a>>> {
        list!(graph__get_num_outputs, graph__get_outputs, self, ValueInfo)
    }

    pub fn initialisers(self) -> Result<Vec<ValueInfo<'a>>> {
        list!(graph__get_num_initializers, graph__get_initializers, self, ValueInfo)
    }

    pub fn opsets(self) -> Result<Vec<(&'a CStr, i64)>> {
        let count = get!(graph__get_num_operator_sets(self.0) -> usize)?;
        let (mut domains, mut versions) = (vec![null(); count], vec![0; count]);
        call!(graph__get_operator_sets(self.0, domains.as_mut_ptr(), versions.as_mut_ptr(), count))?;
        Ok(domains.into_iter().map(borrowed).zip(versions).collect())
    }

    /// The node that it is a subgraph of.
    pub fn parent(self) -> Result<Option<Node<'a>>> {
        let parent = get!(graph__get_parent_node(self.0) -> *const NodeHandle)?;
        Ok((!parent.is_null()).then(|| Node::new(parent)))
    }
}

impl<'a> Node<'a> {
    pub fn id(self) -> Result<usize> {
        get!(node__get_id(self.0) -> usize)
    }

    pub fn name(self) -> Result<&'a CStr> {
        get!(node__get_name(self.0) -> *const c_char).map(borrowed)
    }

    pub fn operator(self) -> Result<&'a CStr> {
        get!(node__get_operator_type(self.0) -> *const c_char).map(borrowed)
    }

    pub fn domain(self) -> Result<&'a CStr> {
        get!(node__get_domain(self.0) -> *const c_char).map(borrowed)
    }

    /// The provider that has claimed it, or nothing.
    pub fn provider(self) -> Result<&'a CStr> {
        get!(node__get_ep_name(self.0) -> *const c_char).map(borrowed)
    }

    pub fn inputs(self) -> Result<Vec<ValueInfo<'a>>> {
        list!(node__get_num_inputs, node__get_inputs, self, ValueInfo)
    }

    /// What its subgraphs take from around them.
    pub fn implicit_inputs(self) -> Result<Vec<ValueInfo<'a>>> {
        list!(node__get_num_implicit_inputs, node__get_implicit_inputs, self, ValueInfo)
    }

    pub fn outputs(self) -> Result<Vec<ValueInfo<'a>>> {
        list!(node__get_num_outputs, node__get_outputs, self, ValueInfo)
    }

    pub fn attributes(self) -> Result<Vec<Attribute<'a>>> {
        list!(node__get_num_attributes, node__get_attributes, self, Attribute)
    }

    /// Each with the name of its attribute.
    pub fn subgraphs(self) -> Result<Vec<(&'a CStr, Graph<'a>)>> {
        let count = get!(node__get_num_subgraphs(self.0) -> usize)?;
        let (mut graphs, mut names) = (vec![null(); count], vec![null(); count]);
        if count > 0 {
            call!(node__get_subgraphs(self.0, graphs.as_mut_ptr(), count, names.as_mut_ptr()))?;
        }
        Ok(names.into_iter().map(borrowed).zip(graphs.into_iter().map(Graph::new)).collect())
    }
}

impl<'a> Attribute<'a> {
    pub fn name(self) -> Result<&'a CStr> {
        get!(op_attr__get_name(self.0) -> *const c_char).map(borrowed)
    }

    /// It is undefined where the API cannot read the value.
    pub fn kind(self) -> OpAttrType {
        use OpAttrType::*;
        let kind = get!(op_attr__get_type(self.0) -> i32).unwrap_or(0);
        let known = [Int, Ints, Float, Floats, String, Strings, Graph, Tensor];
        known.into_iter().find(|&known| known as i32 == kind).unwrap_or(Undefined)
    }

    /// The bytes of its numbers or its string, or its strings with a NUL after each.
    pub fn bytes(self) -> Result<Vec<u8>> {
        let (kind, mut size) = (self.kind(), 0);
        // It tells the size by failing.
        let _ = call!(read_op_attr(self.0, kind, null_mut(), 0, &mut size));
        let mut words = vec![0u64; size.div_ceil(8)];
        if size > 0 {
            call!(read_op_attr(self.0, kind, words.as_mut_ptr().cast(), size, &mut size))?;
        }
        Ok(words.into_iter().flat_map(u64::to_ne_bytes).take(size).collect())
    }

    pub fn with_tensor<T>(self, read: impl FnOnce(Value) -> Result<T>) -> Result<T> {
        let value = get!(op_attr__get_tensor_attribute_as_ort_value(self.0) -> *mut ValueHandle)?;
        let result = read(Value::new(value));
        // SAFETY: the value is ours, and `read` could not keep it.
        unsafe { api().release_value()(value) };
        result
    }
}

pub enum Type<'a> {
    Unknown,
    /// With a number of `TensorProto.DataType`. A dimension is a size, or else -1 and perhaps a name.
    Tensor {
        element: i32,
        dims: Option<Vec<(i64, &'a CStr)>>,
    },
    Other,
}

impl<'a> ValueInfo<'a> {
    pub fn is_left_out(self) -> bool {
        self.0.is_null()
    }

    pub fn name(self) -> Result<&'a CStr> {
        if self.is_left_out() { Ok(c"") } else { get!(get_value_info_name(self.0) -> *const c_char).map(borrowed) }
    }

    pub fn ty(self) -> Result<Type<'a>> {
        let info = get!(get_value_info_type_info(self.0) -> *const c_void).unwrap_or_default();
        if info.is_null() {
            return Ok(Type::Unknown);
        }
        if get!(get_onnx_type_from_type_info(info.cast()) -> i32)? != OnnxType::Tensor as i32 {
            return Ok(Type::Other);
        }
        let tensor = get!(cast_type_info_to_tensor_info(info.cast()) -> *const c_void)?.cast();
        let element = get!(get_tensor_element_type(tensor) -> i32)?;
        // SAFETY: the type lasts as long as the value.
        if !unsafe { api().tensor_type_and_shape__has_shape()(tensor) } {
            return Ok(Type::Tensor { element, dims: None });
        }
        let rank = get!(get_dimensions_count(tensor) -> usize)?;
        let (mut sizes, mut names) = (vec![0; rank], vec![null(); rank]);
        call!(get_dimensions(tensor, sizes.as_mut_ptr(), rank))?;
        call!(get_symbolic_dimensions(tensor, names.as_mut_ptr(), rank))?;
        Ok(Type::Tensor { element, dims: Some(sizes.into_iter().zip(names.into_iter().map(borrowed)).collect()) })
    }

    pub fn is_from_outside(self) -> Result<bool> {
        get!(value_info__is_from_outer_scope(self.0) -> bool)
    }

    /// Whether it is an initialiser that no run can replace.
    pub fn is_constant(self) -> Result<bool> {
        get!(value_info__is_constant_initializer(self.0) -> bool)
    }

    pub fn initial_value(self) -> Result<Value<'a>> {
        get!(value_info__get_initializer_value(self.0) -> *const ValueHandle).map(Value::new)
    }
}

impl<'a> Value<'a> {
    /// A number of `TensorProto.DataType`, and the shape.
    pub fn layout(self) -> Result<(i32, &'a [i64])> {
        let (mut element, mut shape, mut rank) = (0i32, null(), 0);
        let out = (&raw mut element).cast();
        call!(get_tensor_element_type_and_shape_data_reference(self.0, out, &raw mut shape, &mut rank))?;
        // SAFETY: the shape lasts as long as the value.
        Ok((element, unsafe { slice(shape, rank) }))
    }

    pub fn data(self) -> Result<*const c_void> {
        get!(get_tensor_data(self.0) -> *const c_void)
    }

    /// Not for strings.
    pub fn bytes(self) -> Result<&'a [u8]> {
        let (data, size) = (self.data()?, get!(get_tensor_size_in_bytes(self.0) -> usize)?);
        // SAFETY: so do the elements.
        Ok(unsafe { slice(data.cast(), size) })
    }
}

/// An empty array of C's may be NULL.
pub unsafe fn slice<'a, T>(start: *const T, count: usize) -> &'a [T] {
    if count == 0 { &[] } else { std::slice::from_raw_parts(start, count) }
}

/// A session's.
#[derive(Clone, Copy)]
pub struct Logger(pub *const LoggerHandle);

impl Logger {
    pub fn log(self, level: LoggingLevel, message: &str) {
        // A message that is lost fails nothing.
        let _ =
            call!(logger__log_message(self.0, level, c_string(message).as_ptr(), c"irpass".as_ptr(), 0, c"".as_ptr()));
    }
}
