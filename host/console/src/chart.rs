//! Bar charts, as inline SVG.

use maud::{Markup, html};

const HEIGHT: f64 = 100.0;
/// The height of the shortest bar, so that a little is not taken for nothing.
const LEAST_BAR: f64 = 2.0;

pub struct Chart<'a> {
    pub title: &'a str,
    /// Each bar's label and value, oldest first.
    pub bars: Vec<(&'a str, u64)>,
    pub show: fn(u64) -> String,
    pub is_trouble: bool,
}

impl maud::Render for Chart<'_> {
    fn render(&self) -> Markup {
        let Self {
            title,
            bars,
            show,
            is_trouble,
        } = self;
        let values = || bars.iter().map(|(_, value)| *value);
        let total = show(values().sum());
        let peak = values().max().unwrap_or_default();
        let [first, last] =
            [bars.first(), bars.last()].map(|bar| bar.map_or("", |(label, _)| label));
        html! {
            figure.chart.trouble[*is_trouble] {
                figcaption { span { (title) } strong { (total) } small { "Peak " (show(peak)) } }
                svg viewBox={ "0 0 " (bars.len()) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                    aria-label={ (title) " from " (first) " to " (last) ": " (total) " in all, " (show(peak)) " at the peak" } {
                    @for (at, (label, value)) in bars.iter().enumerate() {
                        @let height = if *value == 0 { 0.0 } else { (HEIGHT * *value as f64 / peak as f64).max(LEAST_BAR) };
                        g transform={ "translate(" (at) ")" } {
                            title { (label) ": " (show(*value)) }
                            rect.track x="0.12" width="0.76" height=(HEIGHT) {}
                            rect.bar x="0.12" width="0.76" y=(format!("{:.1}", HEIGHT - height)) height=(format!("{height:.1}")) {}
                        }
                    }
                }
                div.axis aria-hidden="true" { span { (first) } span { (last) } }
            }
        }
    }
}

/// Writes a number with its thousands set apart.
pub fn number(value: u64) -> String {
    if value < 1000 {
        value.to_string()
    } else {
        format!("{},{:03}", number(value / 1000), value % 1000)
    }
}

pub fn duration(micros: u64) -> String {
    match micros as f64 / 1e6 {
        seconds if seconds < 1.0 => format!("{:.0} ms", (seconds * 1e3).ceil()),
        seconds if seconds < 120.0 => format!("{seconds:.1} s"),
        seconds if seconds < 7200.0 => format!("{:.1} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes.max(1).ilog(1024).min(4) {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.1} {}",
            bytes as f64 / 1024_f64.powi(power as i32),
            ["KiB", "MiB", "GiB", "TiB"][power as usize - 1]
        ),
    }
}
