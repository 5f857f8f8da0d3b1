mod bench;
mod chaos;
mod leases;
mod sizes;
