//! The data that travels in the plugin file, which stays in the host until a part of it is read.

#[link(wasm_import_module = "vivarium:attachment/parts@1.0.0")]
unsafe extern "C" {
    #[link_name = "read"]
    fn read_part(start: u32, length: u32, list: &mut [usize; 2]);
}

pub fn read(start: u32, length: u32) -> Vec<u8> {
    let mut list = [0; 2];
    // SAFETY: by the canonical ABI, the host fills in the address and length of bytes that it got
    // from our allocator.
    unsafe {
        read_part(start, length, &mut list);
        Vec::from_raw_parts(list[0] as *mut u8, list[1], list[1])
    }
}
