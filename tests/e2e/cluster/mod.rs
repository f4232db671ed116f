//! Several hosts on PostgreSQL and S3, behind nginx.

mod anywhere;
mod authority;
mod deliveries;
mod draining;
mod faults;
mod folders;
mod holders;
mod lookout;
mod reading;
mod roamer;
mod sessions;
mod takeover;
mod tenant_endpoint;
mod turns;
mod webhooks;
