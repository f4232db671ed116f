//! `vivarium:zstd`: Zstandard, which the skeleton's `node:zlib` lacks.

#[rquickjs::module]
pub mod native {
    use std::io::Read as _;

    use rquickjs::{Ctx, Exception, Result, TypedArray};
    use ruzstd::{
        decoding::StreamingDecoder,
        encoding::{CompressionLevel, compress_to_vec},
    };

    use crate::text;

    #[rquickjs::function]
    pub fn compress<'js>(ctx: Ctx<'js>, plain: TypedArray<'js, u8>) -> Result<TypedArray<'js, u8>> {
        // SAFETY: compressing runs no JavaScript.
        let plain = unsafe { text::contents(&plain) };
        TypedArray::new_copy(ctx, compress_to_vec(plain, CompressionLevel::Fastest))
    }

    /// Decodes every frame. It stops once it has more than `most` bytes.
    #[rquickjs::function]
    pub fn decompress<'js>(
        ctx: Ctx<'js>,
        packed: TypedArray<'js, u8>,
        most: u32,
    ) -> Result<TypedArray<'js, u8>> {
        // SAFETY: decoding runs no JavaScript.
        let (mut rest, mut plain) = (unsafe { text::contents(&packed) }, Vec::new());
        while !rest.is_empty() && plain.len() <= most as usize {
            let room = u64::from(most) + 1 - plain.len() as u64;
            StreamingDecoder::new(&mut rest)
                .map_err(std::io::Error::other)
                .and_then(|frame| frame.take(room).read_to_end(&mut plain))
                .map_err(|error| Exception::throw_message(&ctx, &error.to_string()))?;
        }
        TypedArray::new_copy(ctx, plain)
    }
}
