export function mendCrypto() {}
