//! Every list comes in pages.

use axum::Json;
use idlegrid_api::Page;
use serde::Deserialize;
use utoipa::IntoParams;

const DEFAULT_PAGE: u32 = 100;
const MAX_PAGE: u32 = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    pub cursor: Option<u64>,
    /// The most entries to return: 100 unless given, and never more than 1000.
    limit: Option<u32>,
}

impl Paging {
    pub fn limit(&self) -> u32 {
        self.limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE)
    }

    /// How many entries to read for a page. The one beyond the limit shows whether there is a next page.
    pub fn to_read(&self) -> u32 {
        self.limit() + 1
    }

    /// Makes a page of the entries that were read. If there are more, `id` gives the next cursor from its last.
    pub fn page<T>(&self, mut items: Vec<T>, id: impl Fn(&T) -> u64) -> Json<Page<T>> {
        let has_more = items.len() > self.limit() as usize;
        items.truncate(self.limit() as usize);
        let next = items.last().filter(|_| has_more).map(id);
        Json(Page { items, next })
    }
}
