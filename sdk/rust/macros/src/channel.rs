use proc_macro2::TokenStream;
use quote::{ToTokens as _, quote};
use syn::{ItemImpl, LitStr, Result, parse::Parser as _, spanned::Spanned as _};

use crate::function::{self, Identity, optional};

pub fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let item: ItemImpl = syn::parse2(item)?;
    let unit = &item.self_ty;
    let name = LitStr::new(
        &unit.to_token_stream().to_string().to_lowercase(),
        unit.span(),
    );
    let mut identity = Identity {
        name,
        feature: None,
    };
    syn::meta::parser(|option| identity.parse_option(&option, "`name` and `feature`"))
        .parse2(options)?;
    let (name, feature) = (identity.name, optional(identity.feature));
    let entry = quote! {
        ::vivarium_sdk::__private::Handler {
            name: #name,
            feature: #feature,
            run: ::vivarium_sdk::__private::Run::Channel(|| ::core::result::Result::Ok(&#unit)),
        }
    };
    let registration = function::register(TokenStream::new(), entry);
    Ok(quote!(#item #registration))
}
