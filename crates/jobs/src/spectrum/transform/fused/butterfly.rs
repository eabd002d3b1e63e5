//! Transforms of up to 16 points in registers, one in each lane.

use fearless_simd::prelude::*;

/// The cosines of the first eight sixteenths of a turn. A sine is the cosine four steps nearer 0.
const COSINES: [f32; 8] = {
    let [near, half, far] = [0.923_879_5, std::f32::consts::FRAC_1_SQRT_2, 0.382_683_43];
    [1.0, near, half, far, 0.0, -far, -half, -near]
};

/// Two vectors in memory: real and imaginary parts, or sums and maxima.
pub(super) type Cell<const L: usize> = [[f32; L]; 2];

/// A loop of at most 16 rounds, written out. Vectors stay in registers only where every index is a constant.
macro_rules! each_of {
    ($count:expr, $index:ident => $body:expr) => {
        each_of!($count, $index => $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($count:expr, $index:ident => $body:expr, $($value:literal)*) => {$(
        if const { $count > $value } {
            let $index: usize = std::convert::identity($value);
            $body;
        }
    )*};
}
pub(super) use each_of;

#[derive(Clone, Copy)]
pub(super) struct Complex<S: Simd> {
    pub re: S::f32s,
    pub im: S::f32s,
}

impl<S: Simd> Complex<S> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Complex { re: S::f32s::splat(simd, 0.0), im: S::f32s::splat(simd, 0.0) }
    }

    #[inline(always)]
    pub fn load<const L: usize>(simd: S, [re, im]: &Cell<L>) -> Self {
        Complex { re: S::f32s::from_slice(simd, re), im: S::f32s::from_slice(simd, im) }
    }

    #[inline(always)]
    pub fn store<const L: usize>(self, [re, im]: &mut Cell<L>) {
        self.re.store_slice(re);
        self.im.store_slice(im);
    }

    /// Turns it back by up to seven sixteenths of a turn.
    #[inline(always)]
    fn turned(self, sixteenths: usize) -> Self {
        let (Complex { re, im }, cosine, sine) = (self, COSINES[sixteenths], COSINES[sixteenths.abs_diff(4)]);
        match sixteenths {
            0 => self,
            4 => Complex { re: im, im: -re },
            _ => Complex { re: re.mul_add(cosine, im * sine), im: im.mul_sub(cosine, re * sine) },
        }
    }

    /// Multiplies a butterfly's output by its twiddle. The first has none.
    #[inline(always)]
    pub fn twisted<const L: usize>(self, simd: S, twiddles: &[Cell<L>], output: usize) -> Self {
        let Some(at) = output.checked_sub(1) else { return self };
        let (Complex { re, im }, by) = (self, Self::load(simd, &twiddles[at]));
        Complex { re: re.mul_sub(by.re, im * by.im), im: re.mul_add(by.im, im * by.re) }
    }
}

/// The transform of `R` points, with its outputs in bit-reversed order.
///
/// It asks for each input as late as it can and gives each output as early, as 16 points fill all registers.
#[inline(always)]
pub(super) fn butterfly<S: Simd, const R: usize>(
    input: impl Fn(usize) -> Complex<S>,
    mut output: impl FnMut(usize, Complex<S>),
) {
    let mut points = [input(0); R];
    if R == 1 {
        return output(0, points[0]);
    }
    each_of!(R / 2, pair => {
        (points[pair], points[pair + R / 2]) = (input(pair), input(pair + R / 2));
        combine(&mut points, pair, R / 2);
    }, 0 1 2 3 4 5 6 7);
    each_of!(R / 2, done => {
        // The stages of the blocks that start here, the largest first.
        each_of!(R.ilog2().saturating_sub(1) as usize, stage => {
            let half = R >> (stage + 2);
            if done.is_multiple_of(half) {
                each_of!(R / 4, pair => if pair < half { combine(&mut points, 2 * done + pair, half) }, 0 1 2 3);
            }
        }, 0 1 2);
        output(2 * done, points[2 * done]);
        output(2 * done + 1, points[2 * done + 1]);
    }, 0 1 2 3 4 5 6 7);
}

/// One radix-2 step, in a block of twice `half` points.
#[inline(always)]
fn combine<S: Simd>(points: &mut [Complex<S>], first: usize, half: usize) {
    let (one, other) = (points[first], points[first + half]);
    points[first] = Complex { re: one.re + other.re, im: one.im + other.im };
    points[first + half] = Complex { re: one.re - other.re, im: one.im - other.im }.turned(first % half * 8 / half);
}

/// A perfect shuffle, done once for each bit of a lane's number, is a transposition.
#[inline(always)]
pub(super) fn transpose<S: Simd, const L: usize>(vectors: &mut [S::f32s; L]) {
    each_of!(L.ilog2() as usize, _round => {
        let before = *vectors;
        each_of!(L / 2, pair => {
            (vectors[2 * pair], vectors[2 * pair + 1]) = before[pair].interleave(before[pair + L / 2]);
        }, 0 1 2 3 4 5 6 7);
    }, 0 1 2 3);
}
