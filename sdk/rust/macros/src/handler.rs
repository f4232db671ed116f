use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Error, Result, parse::Parser as _};

use crate::function::{self, Identity, optional};

/// A kind of handler.
pub struct Kind {
    /// Its variant of the SDK's `Run`.
    pub variant: &'static str,
    /// The arguments of that variant, as an error should name them. A handler takes any number, from the first.
    pub offers: &'static [&'static str],
}

impl Kind {
    pub fn expand(
        &self,
        options: proc_macro::TokenStream,
        item: proc_macro::TokenStream,
    ) -> proc_macro::TokenStream {
        self.register(options.into(), item.into())
            .unwrap_or_else(Error::into_compile_error)
            .into()
    }

    fn register(&self, options: TokenStream, item: TokenStream) -> Result<TokenStream> {
        let function = function::parse(item)?;
        let mut identity = Identity::of(&function);
        syn::meta::parser(|option| identity.parse_option(&option, "`name` and `feature`"))
            .parse2(options)?;
        if let Some(surplus) = function.sig.inputs.get(self.offers.len()) {
            let offers = if self.offers.is_empty() {
                "nothing".into()
            } else {
                self.offers.join(", then ")
            };
            return Err(Error::new_spanned(
                surplus,
                format!("too many parameters; this handler is given {offers}"),
            ));
        }

        let offered: Vec<_> = (0..self.offers.len())
            .map(|index| format_ident!("__argument_{index}"))
            .collect();
        let taken = &offered[..function.sig.inputs.len()];
        let (ident, variant) = (&function.sig.ident, format_ident!("{}", self.variant));
        let (name, feature) = (identity.name, optional(identity.feature));
        let entry = quote! {
            ::vivarium_sdk::__private::Handler {
                name: #name,
                feature: #feature,
                run: ::vivarium_sdk::__private::Run::#variant(|#(#offered),*| {
                    ::vivarium_sdk::__private::Outcome::into_result(#ident(#(#taken.take()?),*))
                }),
            }
        };
        let registration = function::register(TokenStream::new(), entry);
        Ok(quote!(#function #registration))
    }
}
