//! `vivarium:collation`: the order of words in a language, from ICU4X.

use std::slice;

use icu_collator::{
    CollatorBorrowed, CollatorPreferences,
    options::{AlternateHandling, CaseLevel, CollatorOptions, Strength},
};
use icu_locale_core::Locale;
use rquickjs::{Value, qjs};

fn collator(
    tag: &str,
    sensitivity: &str,
    ignores_punctuation: bool,
) -> Option<CollatorBorrowed<'static>> {
    let mut options = CollatorOptions::default();
    options.strength = Some(match sensitivity {
        "base" | "case" => Strength::Primary,
        "accent" => Strength::Secondary,
        _ => Strength::Tertiary,
    });
    options.case_level = (sensitivity == "case").then_some(CaseLevel::On);
    options.alternate_handling = ignores_punctuation.then_some(AlternateHandling::Shifted);
    let preferences = CollatorPreferences::from(Locale::try_from_str(tag).ok()?);
    CollatorBorrowed::try_new(preferences, options).ok()
}

/// Gives `None` if the value has no text, and then an exception is pending.
fn with_units<T>(text: &Value<'_>, act: impl FnOnce(&[u16]) -> Option<T>) -> Option<T> {
    let (ctx, mut length) = (text.ctx().as_raw().as_ptr(), 0);
    // SAFETY: the context is alive, and the units are ours until they are freed.
    unsafe {
        let units = qjs::JS_ToCStringLenUTF16(ctx, &mut length, text.as_raw());
        if units.is_null() {
            return None;
        }
        let result = act(slice::from_raw_parts(units, length as usize));
        qjs::JS_FreeCStringUTF16(ctx, units);
        result
    }
}

#[rquickjs::module]
pub mod native {
    use rquickjs::{Ctx, Error, Exception, Function, Result, Value};

    use super::with_units;

    /// A function that orders two strings. The tag's keywords give the remaining options.
    #[rquickjs::function]
    pub fn comparison<'js>(
        ctx: Ctx<'js>,
        tag: String,
        sensitivity: String,
        ignores_punctuation: bool,
    ) -> Result<Function<'js>> {
        let Some(collator) = super::collator(&tag, &sensitivity, ignores_punctuation) else {
            let message = "Incorrect locale information provided";
            return Err(Exception::throw_range(&ctx, message));
        };
        Function::new(ctx, move |left: Value<'js>, right: Value<'js>| {
            let order = with_units(&left, |left| {
                with_units(&right, |right| Some(collator.compare_utf16(left, right)))
            });
            order.map(|order| order as i32).ok_or(Error::Exception)
        })
    }
}
