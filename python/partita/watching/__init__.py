"""Shows a run's logs elsewhere: as a page of curves, or in an experiment tracker."""
