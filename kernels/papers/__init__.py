"""Two published methods. Equation and section numbers are the papers'; docs/papers.md lists the departures.

Mukai, Sawada, Araki and Makino, "Real-time blind source separation for moving speakers using blockwise ICA and residual
crosstalk subtraction":
    (4)         render/stft_renderer.apply_matrices
    (5), (6)    ica.update_ica
    (7), 2.3    permutation.get_null_direction, scaling.scale_by_direction
    (8), (9)    crosstalk.estimate_crosstalk
    (10)        crosstalk.subtract_crosstalk

Kawamoto, Matsuoka and Ohnishi, "A method of real-world blind separation implemented in time-frequency domain":
    (17), (18)  decorrelation.update_decorrelation
"""
