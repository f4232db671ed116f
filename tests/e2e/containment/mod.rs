//! Hostile guests, each on a host that must go on serving a well-behaved deployment.

mod files;
mod floods;
mod folder_bytes;
mod locks;
mod odd_components;
mod own_files;
mod schemas;
mod terrace;
mod wat;
