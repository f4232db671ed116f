//! A component that knows nothing of Vivarium or MCP: it only exports functions.

use exports::acme::geo::{
    gazetteer::{self, CursorBorrow},
    mirror::{self, Everything},
    route_planner::{self, Point, Trouble},
};

wit_bindgen::generate!({ generate_all });

struct Atlas;

export!(Atlas);

impl Guest for Atlas {
    fn read_file(path: String) -> Result<String, String> {
        std::fs::read_to_string(&path).map_err(|error| format!("cannot read {path}: {error}"))
    }

    fn setting(key: String) -> Option<String> {
        wasi::config::store::get(&key).ok()?
    }

    fn spin() {
        loop {
            std::hint::spin_loop();
        }
    }

    fn zeros(count: u32) -> Vec<u8> {
        vec![0; count as usize]
    }
}

impl route_planner::Guest for Atlas {
    fn shortest_path(start: Point, end: Point) -> Result<Vec<Point>, Trouble> {
        if (start.x, start.y) == (end.x, end.y) {
            return Err(Trouble::NowhereToGo);
        }
        Ok(vec![
            start,
            Point {
                x: end.x,
                y: start.y,
            },
            end,
        ])
    }

    fn get() -> String {
        "a route".into()
    }

    fn find_every_way_that_passes_no_corner_twice_and_crosses_no_river() -> u8 {
        7
    }
}

impl gazetteer::Guest for Atlas {
    type Cursor = Self;

    fn get() -> String {
        "a place".into()
    }

    fn advance(_: CursorBorrow<'_>) {}
}

impl gazetteer::GuestCursor for Atlas {
    fn new() -> Self {
        Self
    }
}

impl mirror::Guest for Atlas {
    fn reflect(value: Everything) -> Everything {
        value
    }

    fn spell(wide: Option<u64>, single: Option<f32>, nested: Option<Option<u8>>) -> String {
        format!("{wide:?} {single:?} {nested:?}")
    }
}
