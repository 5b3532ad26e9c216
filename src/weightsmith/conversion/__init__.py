"""Running a Plan: on threads here, or on Ray."""
