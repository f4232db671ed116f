//! Parameters and rows, in the four types that both databases store alike.

use rusqlite::types::{FromSql, ValueRef};

use crate::{Error, Result, postgres};

/// A null has a type too, since PostgreSQL asks for one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    Integer(Option<i64>),
    Real(Option<f64>),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
}

pub(crate) trait Param {
    const NULL: Value<'static>;

    fn value(&self) -> Value<'_>;
}

macro_rules! params {
    ($($type:ty => $case:ident($convert:expr)),+ $(,)?) => {$(
        impl Param for $type {
            const NULL: Value<'static> = Value::$case(None);

            fn value(&self) -> Value<'_> {
                Value::$case(Some($convert(self)))
            }
        }
    )+};
}

params! {
    i64 => Integer(Clone::clone),
    bool => Integer(|truth: &bool| i64::from(*truth)),
    f64 => Real(Clone::clone),
    str => Text(AsRef::as_ref),
    String => Text(AsRef::as_ref),
    [u8] => Bytes(AsRef::as_ref),
    Vec<u8> => Bytes(AsRef::as_ref),
}

impl<T: Param + ?Sized> Param for &T {
    const NULL: Value<'static> = T::NULL;

    fn value(&self) -> Value<'_> {
        T::value(self)
    }
}

impl<T: Param> Param for Option<T> {
    const NULL: Value<'static> = T::NULL;

    fn value(&self) -> Value<'_> {
        self.as_ref().map_or(T::NULL, T::value)
    }
}

/// A tuple or an array of parameters.
pub(crate) trait Params {
    fn values(&self) -> impl AsRef<[Value<'_>]>;
}

impl Params for () {
    fn values(&self) -> impl AsRef<[Value<'_>]> {
        []
    }
}

impl<T: Param, const N: usize> Params for [T; N] {
    fn values(&self) -> impl AsRef<[Value<'_>]> {
        self.each_ref().map(T::value)
    }
}

impl Params for &[Value<'_>] {
    fn values(&self) -> impl AsRef<[Value<'_>]> {
        *self
    }
}

pub(crate) enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

impl Row<'_> {
    pub fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        let parse = |value: ValueRef| {
            T::column_result(value)
                .map_err(|cause| Error::Database(format!("column {column}: {cause}")))
        };
        match self {
            Self::Sqlite(row) => parse(row.get_ref(column)?),
            Self::Postgres(row) => postgres::with_column(row, column, parse),
        }
    }
}

/// Writes the implementations for a tuple and each shorter one.
macro_rules! tuples {
    ([$($done:tt)*]) => {};
    ([$($done:tt)*] $type:ident $index:tt $($rest:tt)*) => {
        tuples!(@one $($done)* $type $index);
        tuples!([$($done)* $type $index] $($rest)*);
    };
    (@one $($type:ident $index:tt)+) => {
        impl<$($type: Param),+> Params for ($($type,)+) {
            fn values(&self) -> impl AsRef<[Value<'_>]> {
                [$(self.$index.value()),+]
            }
        }

        impl<$($type: FromSql),+> TryFrom<&Row<'_>> for ($($type,)+) {
            type Error = Error;

            fn try_from(row: &Row<'_>) -> Result<Self> {
                Ok(($(row.get::<$type>($index)?,)+))
            }
        }
    };
}

tuples!([] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);
