//! What a frame is multiplied by before its transform.

use std::f64::consts::TAU;
use std::fmt;

/// A periodic window, as `scipy.signal.get_window` gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// A fair balance of resolution and leakage.
    #[default]
    Hann,
    /// Lower near sidelobes than Hann, and higher far ones.
    Hamming,
    /// Sidelobes 92 dB down, for weak signals beside strong ones.
    BlackmanHarris,
    /// The same level for a tone wherever it lies between bins.
    FlatTop,
    /// No window.
    Rectangular,
}

impl Window {
    /// Every window.
    pub const ALL: [Window; 5] =
        [Window::Hann, Window::Hamming, Window::BlackmanHarris, Window::FlatTop, Window::Rectangular];

    /// Its name as an option, such as `blackman-harris`.
    pub fn name(self) -> &'static str {
        self.definition().0
    }

    pub(super) fn weights(self, points: usize) -> Vec<f32> {
        let weight = |point: usize| {
            let angle = TAU * (point as f64 / points as f64 - 0.5);
            (0..).zip(self.definition().2).map(|(order, term)| term * (f64::from(order) * angle).cos()).sum::<f64>()
        };
        (0..points).map(|point| weight(point) as f32).collect()
    }

    /// Its names, and the terms of its sum of cosines.
    fn definition(self) -> (&'static str, &'static str, &'static [f64]) {
        match self {
            Window::Hann => ("hann", "Hann", &[0.5, 0.5]),
            Window::Hamming => ("hamming", "Hamming", &[0.54, 0.46]),
            Window::BlackmanHarris => ("blackman-harris", "Blackman-Harris", &[0.35875, 0.48829, 0.14128, 0.01168]),
            Window::FlatTop => {
                ("flat-top", "flat-top", &[0.215_578_95, 0.416_631_58, 0.277_263_158, 0.083_578_947, 0.006_947_368])
            }
            Window::Rectangular => ("rectangular", "rectangular", &[1.0]),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.definition().1)
    }
}
