"""The `kalman` method: a speech HMM with full covariances, compensated for a tracked noise and a channel."""

from featenh.trackers.kalman.tracker import KalmanOptions, KalmanTracker

__all__ = ["KalmanOptions", "KalmanTracker"]
