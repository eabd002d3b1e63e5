"""Has the sigmf package validate and read a recording, and holds a CSV file to scipy's spectrum of it."""

import sys

import numpy as np
import scipy.signal  # type: ignore[import-untyped]
import sigmf  # type: ignore[import-untyped]

recording_name, table_name, window, bits = sys.argv[1:]
recording = sigmf.fromfile(recording_name, autoscale=False)
recording.validate()
if table_name != "-":
    table = np.loadtxt(table_name, delimiter=",", skiprows=1)
    frequencies, density = scipy.signal.welch(
        recording.read_samples().astype(np.complex128) / 2 ** (int(bits) - 1),
        recording.get_global_field("core:sample_rate"),
        window,
        len(table),
        detrend=False,
        return_onesided=False,
    )
    centre = recording.get_captures()[0]["core:frequency"]
    np.testing.assert_allclose(table[:, 0], centre + np.fft.fftshift(frequencies), rtol=1e-12)
    np.testing.assert_allclose(table[:, 1], 10 * np.log10(np.fft.fftshift(density)), rtol=0, atol=0.01)
