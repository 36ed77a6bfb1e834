//! A view, beside the elements that it must hold.

use truespan::{DType, Device, Index, Tensor};
use truespan_oracle::coordinates;

use crate::harness::{Array, Data, Verdict, hash};

pub struct Dice {
    seed: u64,
    throws: u64,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { seed, throws: 0 }
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.throws += 1;
        hash(hash(self.seed, 0), self.throws) % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// Short axes, but for one that may pass the width of a vector.
    pub fn shape(&mut self, rank: u64) -> Vec<u64> {
        let long = self.below(rank + 1);
        (0..rank).map(|axis| 1 + self.below(if axis == long { 140 / rank / rank + 3 } else { 4 })).collect()
    }

    fn order(&mut self, rank: usize) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..rank).collect();
        (1..rank).for_each(|at| axes.swap(at, self.below(at as u64 + 1) as usize));
        axes
    }
}

pub struct Model {
    pub tensor: Tensor,
    pub array: Array,
}

impl Model {
    /// Random values in a view with gaps, reversed axes and a shuffled order, or at times a dense one.
    pub fn scattered(
        shape: &[u64],
        dtype: DType,
        data: Data,
        device: Device,
        dice: &mut Dice,
    ) -> Verdict<Self> {
        let is_dense = dice.below(3) == 0 || shape.iter().product::<u64>() > 2000;
        let order = if is_dense { (0..shape.len()).collect() } else { dice.order(shape.len()) };
        let mut cuts = vec![(0, 0, 1); shape.len()];
        for (&length, &axis) in shape.iter().zip(&order) {
            let (margin, step) =
                if is_dense { (0, 1) } else { (dice.below(3) / 2, dice.pick(&[1, 1, 1, -1, 2])) };
            cuts[axis] = (length, margin, step);
        }
        let parent: Vec<u64> =
            cuts.iter().map(|&(length, margin, step)| length * i64::unsigned_abs(step) + margin).collect();
        let array = Array::random(&parent, dtype, data, dice.below(u64::MAX));
        let mut model = Self { tensor: array.on(device)?, array };
        for (axis, (length, margin, step)) in cuts.into_iter().enumerate().filter(|_| !is_dense) {
            model =
                model.sliced(axis, if step < 0 { length.saturating_sub(1) } else { margin }, length, step)?;
        }
        model.transposed(&order)
    }

    pub fn is_float(&self) -> bool {
        self.tensor.dtype().is_float()
    }

    /// `tensor`, whose element at each point is this one's at `source` of that point.
    fn seen_as(&self, tensor: Tensor, shape: &[u64], source: impl Fn(Vec<u64>) -> Vec<u64>) -> Verdict<Self> {
        crate::require_eq!(tensor.shape(), shape);
        let position =
            |at: Vec<u64>| at.iter().zip(&self.array.shape).fold(0, |sum, (at, extent)| sum * extent + at);
        let elements =
            (0..tensor.count()).flat_map(|at| self.array.element(position(source(coordinates(shape, at)))));
        Ok(Self { array: Array::new(shape, tensor.dtype(), elements.copied().collect()), tensor })
    }

    fn sliced(&self, axis: usize, start: u64, length: u64, step: i64) -> Verdict<Self> {
        let (mut subscript, mut shape) = (vec![Index::ALL; axis], self.array.shape.clone());
        let stop = Some(start as i64 + length as i64 * step).filter(|&stop| stop >= 0);
        subscript.push(Index::Slice { start: Some(start as i64), stop, step });
        shape[axis] = length;
        self.seen_as(self.tensor.slice(&subscript)?, &shape, |mut at| {
            at[axis] = start.strict_add_signed(at[axis] as i64 * step);
            at
        })
    }

    fn transposed(&self, axes: &[usize]) -> Verdict<Self> {
        let shape: Vec<u64> = axes.iter().map(|&axis| self.array.shape[axis]).collect();
        self.seen_as(self.tensor.transpose(axes)?, &shape, |at| {
            let mut own = at.clone();
            axes.iter().zip(at).for_each(|(&axis, at)| own[axis] = at);
            own
        })
    }

    fn reshaped(&self, shape: &[u64]) -> Verdict<Self> {
        let array = Array::new(shape, self.array.dtype, self.array.bytes.clone());
        Ok(Self { tensor: self.tensor.reshape(shape)?, array })
    }

    /// With axes of length 1 in front.
    pub fn with_rank(&self, rank: usize) -> Verdict<Self> {
        self.reshaped(&[vec![1; rank - self.tensor.rank()], self.array.shape.clone()].concat())
    }

    /// A random view of it.
    pub fn viewed(self, dice: &mut Dice) -> Verdict<Self> {
        let mut shape = self.array.shape.clone();
        let axis = dice.below(shape.len().max(1) as u64) as usize;
        match (dice.below(5), shape.get(axis).copied()) {
            (0, _) => self.transposed(&dice.order(shape.len())),
            (1, _) if shape.len() < 5 => {
                shape.insert(axis, 1);
                let thin = self.reshaped(&shape)?;
                shape[axis] = dice.pick(&[0, 1, 2, 2, 2, 3, 3, 3]);
                thin.seen_as(thin.tensor.broadcast_to(&shape)?, &shape, |mut at| {
                    at[axis] = 0;
                    at
                })
            }
            (2, Some(length)) if axis > 0 => {
                shape.remove(axis);
                shape[axis - 1] *= length;
                self.reshaped(&shape)
            }
            (_, Some(length @ 1..)) => {
                let (skipped, step) = (dice.below(length.div_ceil(3)), dice.pick(&[1i64, -1, 2, -3]));
                let start = if step < 0 { length - 1 - skipped } else { skipped };
                self.sliced(axis, start, (length - skipped).div_ceil(step.unsigned_abs()), step)
            }
            _ => Ok(self),
        }
    }
}
