//! A statement's rows: inline while they are few, and then streamed into a CSV blob.

use rusqlite::Statement;
use vivarium_sdk::{
    Content, Result, blobs,
    serde_json::{self, Value, json},
    tools::Reply,
};

use crate::{INLINE_BYTES, connection::explain, csv, parameters::to_json};

/// How many rows stay inline beside a CSV file.
const PREVIEW_ROWS: usize = 10;

#[derive(Default)]
pub struct Rows {
    columns: Vec<Value>,
    inline: Vec<Vec<Value>>,
    count: u64,
    /// Dropping it discards the blob.
    file: Option<blobs::Writer>,
}

impl Rows {
    /// Runs a statement whose parameters are bound.
    pub fn of(statement: &mut Statement<'_>, as_csv: bool) -> Result<Self> {
        let mut this = Self {
            columns: statement.column_names().map(Into::into).collect(),
            ..Self::default()
        };
        if as_csv {
            this.start_file()?;
        }
        let mut bytes = 0;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().map_err(explain)? {
            let row: Vec<_> = (0..this.columns.len())
                .map(|index| row.get_ref(index).map(to_json))
                .collect::<Result<_, _>>()?;
            this.count += 1;
            if bytes <= INLINE_BYTES {
                bytes += serde_json::to_vec(&row)?.len();
            }
            if bytes > INLINE_BYTES && this.file.is_none() {
                this.start_file()?;
            }
            if let Some(file) = &mut this.file {
                csv::write_row(file, &row)?;
            }
            if bytes <= INLINE_BYTES && (this.file.is_none() || this.inline.len() < PREVIEW_ROWS) {
                this.inline.push(row);
            }
        }
        Ok(this)
    }

    fn start_file(&mut self) -> Result<()> {
        let file = self.file.insert(blobs::create("result.csv", "text/csv")?);
        [&self.columns]
            .into_iter()
            .chain(&self.inline)
            .try_for_each(|row| csv::write_row(file, row))?;
        self.inline.truncate(PREVIEW_ROWS);
        Ok(())
    }

    /// Adds the rows to `summary`, an object.
    pub fn finish(self, mut summary: Value) -> Result<Finished> {
        if self.file.is_some() {
            summary["note"] =
                json!("The attached CSV file has all the rows. `rows` holds only the first few.");
        }
        if !self.columns.is_empty() {
            summary["columns"] = self.columns.into();
            summary["row_count"] = self.count.into();
            summary["rows"] = self.inline.into();
        }
        let file = self.file.map(blobs::Writer::finish).transpose()?;
        Ok(Finished {
            summary,
            file: file.map(Into::into),
        })
    }
}

/// A result that needs nothing more from the host.
pub struct Finished {
    pub summary: Value,
    file: Option<Content>,
}

impl Finished {
    pub fn into_reply(self) -> Result<Reply> {
        Reply::new(
            [Content::text(self.summary.to_string())]
                .into_iter()
                .chain(self.file),
        )
        .structured(&self.summary)
    }
}
