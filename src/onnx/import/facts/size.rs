//! Integers that are known in terms of open dimensions: polynomials such as `batch * length + 1`.

/// Past these, a size is not worth following.
const MAX_TERMS: usize = 8;
const MAX_DEGREE: usize = 8;

/// An integer that is not known, but is the same wherever it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variable {
    pub number: usize,
    /// Then it cannot be negative.
    pub is_dimension: bool,
}

/// Sorted products of variables, in order, each with its coefficient. None is zero, so equal sizes compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Size(Vec<(Vec<Variable>, i64)>);

impl From<i64> for Size {
    fn from(number: i64) -> Self {
        Self((number != 0).then_some((Vec::new(), number)).into_iter().collect())
    }
}

impl From<Variable> for Size {
    fn from(variable: Variable) -> Self {
        Self([(vec![variable], 1)].into())
    }
}

impl Size {
    fn of_terms(terms: impl Iterator<Item = Option<(Vec<Variable>, i64)>>) -> Option<Self> {
        let mut sum: Vec<(Vec<Variable>, i64)> = Vec::new();
        for term in terms {
            let (variables, coefficient) = term.filter(|(variables, _)| variables.len() <= MAX_DEGREE)?;
            match sum.binary_search_by(|(own, _)| own.cmp(&variables)) {
                Ok(at) => sum[at].1 = sum[at].1.checked_add(coefficient)?,
                Err(at) => sum.insert(at, (variables, coefficient)),
            }
        }
        sum.retain(|(_, coefficient)| *coefficient != 0);
        (sum.len() <= MAX_TERMS).then_some(Self(sum))
    }

    fn constant_term(&self) -> i64 {
        self.0.first().filter(|(variables, _)| variables.is_empty()).map_or(0, |term| term.1)
    }

    pub fn number(&self) -> Option<i64> {
        self.0.iter().all(|(variables, _)| variables.is_empty()).then(|| self.constant_term())
    }

    /// Whether it is sure to be no less than `bound`.
    pub fn is_at_least(&self, bound: i64) -> bool {
        let only_adds = |(variables, coefficient): &(Vec<Variable>, i64)| {
            variables.is_empty() || (*coefficient > 0 && variables.iter().all(|variable| variable.is_dimension))
        };
        self.constant_term() >= bound && self.0.iter().all(only_adds)
    }

    pub fn plus(&self, other: &Self) -> Option<Self> {
        Self::of_terms(self.0.iter().chain(&other.0).cloned().map(Some))
    }

    pub fn minus(&self, other: &Self) -> Option<Self> {
        self.plus(&other.times(&(-1).into())?)
    }

    pub fn times(&self, other: &Self) -> Option<Self> {
        Self::of_terms(self.0.iter().flat_map(|(left, a)| {
            other.0.iter().map(move |(right, b)| {
                let mut variables = left.clone();
                right.iter().for_each(|new| variables.insert(variables.partition_point(|own| own < new), *new));
                Some((variables, a.checked_mul(*b)?))
            })
        }))
    }

    /// The quotient, where `divisor` is one term that divides each of these.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let [(ref cancelled, factor)] = divisor.0[..] else { return None };
        Self::of_terms(self.0.iter().map(|(variables, coefficient)| {
            let mut variables = variables.clone();
            for variable in cancelled {
                variables.remove(variables.iter().position(|own| own == variable)?);
            }
            (coefficient.checked_rem(factor)? == 0).then(|| (variables, coefficient / factor))
        }))
    }

    pub fn product<'s>(sizes: impl IntoIterator<Item = &'s Self>) -> Option<Self> {
        sizes.into_iter().try_fold(Self::from(1), |product, size| product.times(size))
    }

    /// Whether it is below `other`, where that is sure either way.
    pub fn is_below(&self, other: &Self) -> Option<bool> {
        if other.minus(self)?.is_at_least(1) { Some(true) } else { self.minus(other)?.is_at_least(0).then_some(false) }
    }

    pub fn equals(&self, other: &Self) -> Option<bool> {
        let differs = self.is_below(other) == Some(true) || other.is_below(self) == Some(true);
        if self == other { Some(true) } else { differs.then_some(false) }
    }
}
