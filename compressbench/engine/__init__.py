"""Runs a study: the recorder, the meter, records, the store and schedules."""
