use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock, Weak};

use smallvec::SmallVec;

use super::{DType, Element, Meter, Storage, TensorMut, TensorView};
use crate::support::limits::MAX_RANK;
use crate::support::{Result, ensure, error, join};

pub type Shape = SmallVec<[usize; 4]>;

/// The bytes that a tensor takes, or an error where its rank or size is out of bounds. Empty dimensions do not excuse
/// the others, so no product of some of a valid shape's dimensions overflows.
pub fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_RANK, Limit, "a tensor of rank {} is past the limit of {MAX_RANK}", shape.len());
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &dim| bytes.checked_mul(dim.max(1)));
    let bytes = bytes.filter(|&bytes| isize::try_from(bytes).is_ok());
    let bytes =
        bytes.ok_or_else(|| error!(Limit, "the size of a {dtype} tensor of shape ({}) overflows", join(shape)))?;
    Ok(if shape.contains(&0) { 0 } else { bytes })
}

/// A shared, dense tensor. Clones are cheap. Equality and hashing are by bits.
#[derive(Clone)]
#[repr(transparent)]
pub struct Tensor(Arc<Header>);

/// Knows one tensor again, without keeping its elements.
pub struct TensorId(Weak<Header>);

impl TensorId {
    pub fn of(tensor: &Tensor) -> Self {
        Self(Arc::downgrade(&tensor.0))
    }

    pub fn is(&self, tensor: &Tensor) -> bool {
        std::ptr::eq(self.0.as_ptr(), Arc::as_ptr(&tensor.0))
    }
}

struct Header {
    dtype: DType,
    shape: Shape,
    data: Data,
}

enum Data {
    Own(Storage),
    /// The elements of another tensor, which has its own.
    Of(Tensor),
    /// The same, with a further tensor that has to live as long.
    Keeping(Tensor, #[expect(dead_code)] Tensor),
    /// The elements of a constant, until somebody asks to write them.
    CopyOnWrite {
        constant: Tensor,
        copy: OnceLock<Tensor>,
    },
    /// Elements that the host has not seen. Whoever asks first has them: a module, or the host. The other gets a copy.
    Unclaimed {
        elements: Tensor,
        is_constant: OnceLock<bool>,
        for_host: OnceLock<Tensor>,
    },
}

impl Tensor {
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::metered(dtype, shape, None)
    }

    /// Zeros whose storage counts towards `meter` for as long as it lives.
    pub fn metered(dtype: DType, shape: &[usize], meter: Option<&Arc<Meter>>) -> Result<Self> {
        Self::from_storage(dtype, shape, Storage::zeroed(byte_size(dtype, shape)?, meter)?)
    }

    pub fn from_storage(dtype: DType, shape: &[usize], storage: Storage) -> Result<Self> {
        check_length(dtype, shape, storage.bytes().len())?;
        let aligned = storage.bytes().is_empty() || storage.as_ptr().addr().is_multiple_of(dtype.size());
        ensure!(aligned, Argument, "the data of a {dtype} tensor is not aligned to {} bytes", dtype.size());
        Ok(Self(Arc::new(Header { dtype, shape: shape.into(), data: Data::Own(storage) })))
    }

    /// Makes a tensor by letting `fill` write over zeros.
    pub fn filled(dtype: DType, shape: &[usize], fill: impl FnOnce(TensorMut)) -> Result<Self> {
        let mut tensor = Self::zeros(dtype, shape)?;
        fill(tensor.view_mut().expect("a new tensor is not shared"));
        Ok(tensor)
    }

    /// Copies little-endian elements. Any byte but 0 is a true `bool`.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        check_length(dtype, shape, bytes.len())?;
        Self::filled(dtype, shape, |tensor| match dtype {
            DType::Bool => tensor.bytes.iter_mut().zip(bytes).for_each(|(to, &from)| *to = u8::from(from != 0)),
            _ => tensor.bytes.copy_from_slice(bytes),
        })
    }

    pub fn from_elements<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements))
    }

    /// Converts `values` to `dtype`.
    pub fn from_f64(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Self> {
        check_length(dtype, shape, values.len() * dtype.size())?;
        Self::filled(dtype, shape, |mut tensor| tensor.store_f64(values))
    }

    /// Converts `values` to `dtype`.
    pub fn from_i64(dtype: DType, shape: &[usize], values: &[i64]) -> Result<Self> {
        check_length(dtype, shape, values.len() * dtype.size())?;
        Self::filled(dtype, shape, |mut tensor| tensor.store_i64(values))
    }

    pub fn scalar(dtype: DType, value: f64) -> Result<Self> {
        Self::from_f64(dtype, &[], &[value])
    }

    /// The same elements under another shape, without a copy.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        check_length(self.dtype(), shape, self.bytes().len())?;
        let source = if let Data::Of(source) = &self.0.data { source } else { self };
        Ok(Self(Arc::new(Header { dtype: self.dtype(), shape: shape.into(), data: Data::Of(source.clone()) })))
    }

    /// A copy of a range along each axis.
    pub fn window(&self, ranges: &[std::ops::Range<usize>]) -> Result<Self> {
        let (shape, size) = (Shape::from_iter(ranges.iter().map(|range| range.len())), self.dtype().size());
        let row = shape.last().unwrap_or(&1) * size;
        Self::filled(self.dtype(), &shape, |part| {
            for (number, to) in part.bytes.chunks_exact_mut(row.max(1)).enumerate() {
                let (mut rest, mut stride, mut start) = (number * row / size, size, 0);
                for (range, whole) in ranges.iter().zip(self.shape()).rev() {
                    start += (range.start + rest % range.len()) * stride;
                    (rest, stride) = (rest / range.len(), stride * whole);
                }
                to.copy_from_slice(&self.bytes()[start..][..row]);
            }
        })
    }

    fn with_data(&self, data: Data) -> Self {
        Self(Arc::new(Header { dtype: self.dtype(), shape: self.shape().into(), data }))
    }

    pub fn copy(&self) -> Result<Self> {
        Self::from_bytes(self.dtype(), self.shape(), self.bytes())
    }

    /// The same elements, which keep `other` alive.
    pub fn keeping(&self, other: Self) -> Self {
        self.with_data(Data::Keeping(self.clone(), other))
    }

    /// A constant as the host gets it: [`Self::detach`] gives it elements of its own.
    pub fn copy_on_write(&self) -> Self {
        self.with_data(Data::CopyOnWrite { constant: self.clone(), copy: OnceLock::new() })
    }

    /// A tensor that nothing shares, as the host gets it. Until the host asks for its elements, a module needs no copy.
    pub fn unclaimed(self) -> Result<Self> {
        let (elements, (is_constant, for_host)) = (self.unshared()?, Default::default());
        Ok(elements.clone().with_data(Data::Unclaimed { elements, is_constant, for_host }))
    }

    /// Comes before the host learns where the elements are, after which those of an [unclaimed](Self::unclaimed) tensor stay.
    #[inline]
    pub fn claim(&self) -> Result<()> {
        if let Data::Unclaimed { elements, is_constant, for_host } = &self.0.data
            && for_host.get().is_none()
        {
            let own = if *is_constant.get_or_init(|| false) { elements.copy()? } else { elements.clone() };
            for_host.get_or_init(|| own);
        }
        Ok(())
    }

    /// Comes before the host may write the elements, so that no write reaches a constant.
    #[inline]
    pub fn detach(&self) -> Result<()> {
        if let Data::CopyOnWrite { constant, copy } = &self.0.data
            && copy.get().is_none()
        {
            let made = constant.copy()?;
            copy.get_or_init(|| made);
        }
        self.claim()
    }

    /// Whether it came from [`Self::copy_on_write`], and has been changed since.
    pub fn differs_from_its_constant(&self) -> bool {
        matches!(&self.0.data, Data::CopyOnWrite { constant, copy } if copy.get().is_some_and(|copy| copy != constant))
    }

    /// The present elements of a tensor of the host's, as one that never changes. It is a copy unless they cannot.
    pub fn snapshot(&self) -> Result<Self> {
        match &self.0.data {
            Data::CopyOnWrite { constant, copy } => copy.get().map_or_else(|| Ok(constant.clone()), Self::snapshot),
            Data::Unclaimed { elements, is_constant, for_host }
                if for_host.get().is_none() && *is_constant.get_or_init(|| true) =>
            {
                Ok(elements.clone())
            }
            _ if self.storage().is_frozen() => self.canonical(),
            _ => self.copy(),
        }
    }

    /// Whether the host has promised not to write the elements. Those of a constant can still be detached.
    pub fn is_frozen(&self) -> bool {
        !self.is_attached() && self.storage().is_frozen()
    }

    /// From now on [`Self::snapshot`] makes no copy.
    pub fn freeze(&self) -> Result<()> {
        self.detach().map(|()| self.storage().freeze())
    }

    fn is_attached(&self) -> bool {
        matches!(&self.0.data, Data::CopyOnWrite { copy, .. } if copy.get().is_none())
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn storage(&self) -> &Storage {
        let mut tensor = self;
        loop {
            match &tensor.0.data {
                Data::Own(storage) => return storage,
                Data::Of(source) | Data::Keeping(source, _) => tensor = source,
                Data::CopyOnWrite { constant, copy } => tensor = copy.get().unwrap_or(constant),
                Data::Unclaimed { elements, for_host, .. } => tensor = for_host.get().unwrap_or(elements),
            }
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.storage().bytes()
    }

    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype(), shape: self.shape(), bytes: self.bytes() }
    }

    /// `None` where anybody else could see the change.
    pub fn view_mut(&mut self) -> Option<TensorMut<'_>> {
        let Header { dtype, shape, data } = Arc::get_mut(&mut self.0)?;
        let bytes = match data {
            Data::Own(storage) => storage.bytes_mut()?,
            Data::Of(source) => source.view_mut()?.bytes,
            Data::Keeping(..) | Data::CopyOnWrite { .. } | Data::Unclaimed { .. } => return None,
        };
        Some(TensorMut { dtype: *dtype, shape, bytes })
    }

    /// This tensor, or a copy where anybody else could see a change.
    pub fn unshared(mut self) -> Result<Self> {
        if self.view_mut().is_some() { Ok(self) } else { self.copy() }
    }

    /// Whether it is of `bool` and has a byte other than 0 and 1, as the host's memory may.
    #[inline]
    fn has_stray_bools(&self) -> bool {
        self.dtype() == DType::Bool && self.bytes().iter().fold(0, |bits, byte| bits | byte) > 1
    }

    /// This tensor, or a copy in which each true `bool` is 1. All that reads elements counts on that.
    pub fn canonical(&self) -> Result<Self> {
        if self.has_stray_bools() {
            Self::from_bytes(DType::Bool, self.shape(), self.bytes())
        } else {
            Ok(self.clone())
        }
    }

    /// Each of `tensors`, made [`canonical`](Self::canonical).
    #[inline]
    pub fn all_canonical(tensors: &[Self]) -> Result<Cow<'_, [Self]>> {
        match tensors.iter().any(Self::has_stray_bools) {
            true => tensors.iter().map(Self::canonical).collect(),
            false => Ok(tensors.into()),
        }
    }

    /// Whether both are one object, and not merely equal.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The value of every element, where there is at least one and all have the same bits.
    pub fn uniform_value(&self) -> Option<f64> {
        let mut elements = self.bytes().chunks_exact(self.dtype().size());
        let first = elements.next()?;
        elements.all(|element| element == first).then(|| self.view().get_f64(0))
    }
}

fn check_length(dtype: DType, shape: &[usize], given: usize) -> Result<()> {
    let needed = byte_size(dtype, shape)?;
    ensure!(given == needed, Argument, "a {dtype} tensor of shape ({}) takes {needed} bytes, not {given}", join(shape));
    Ok(())
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.is(other) || (self.dtype(), self.shape(), self.bytes()) == (other.dtype(), other.shape(), other.bytes())
    }
}

impl Eq for Tensor {}

/// Hashes only the ends of the data, so that weights are cheap keys.
impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let bytes = self.bytes();
        let end = bytes.len().min(256);
        (self.dtype(), self.shape(), &bytes[..end], &bytes[bytes.len() - end..]).hash(state);
    }
}

/// A short view: the type and the first few elements.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 8;
        let element = |index| self.view().spell(index);
        let more = if self.len() > SHOWN { ", ..." } else { "" };
        let elements = join((0..self.len().min(SHOWN)).map(element));
        write!(f, "Tensor[({}), {}] [{elements}{more}]", join(self.shape()), self.dtype())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
