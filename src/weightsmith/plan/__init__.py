"""Recipe + config + headers -> Plan. No weight is read until a plan runs."""
