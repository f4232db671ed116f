// The runtime's native modules, which its Rust defines and describes.
declare module "vivarium:*";
