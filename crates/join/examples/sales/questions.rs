//! The three questions, answered from the tables.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use futures::TryStreamExt;
use query_group::{Client, QueryGroup};
use query_group_join::{Join, Pair, Table};
use scylla::response::PagingState;

use crate::data::{Detail, Order};
use crate::{Result, progress_bar};

type Sums = BTreeMap<i32, i64>;

fn add(sums: &mut Sums, more: impl IntoIterator<Item = (i32, i64)>) {
    for (key, amount) in more {
        *sums.entry(key).or_default() += amount;
    }
}

/// As `Join::fold`, with a progress bar that moves as each segment finishes.
async fn fold_orders<A: Default + Send + 'static>(
    db: &Client,
    step: impl Fn(&mut A, Pair<Order, Detail>) + Send + Sync + 'static,
    combine: impl Fn(&mut A, A),
) -> Result<A> {
    let orders = Table::new("orders", ["id", "customer", "day"]);
    let details = Table::new("details", ["product", "amount"]);
    let join = Join::inner(orders, details).prepare(db).await?;

    let bar = progress_bar(join.segments().len(), "segments");
    let mut total = A::default();
    let mut parts = join.fold_segments(A::default, step);
    while let Some((_segment, part)) = parts.try_next().await? {
        combine(&mut total, part);
        bar.inc(1);
    }
    Ok(total)
}

pub(crate) async fn amount_per_customer(db: &Client, days: Range<i32>) -> Result<Sums> {
    let step = move |sums: &mut Sums, pair: Pair<Order, Detail>| {
        if days.contains(&pair.parent.day) {
            *sums.entry(pair.parent.customer).or_default() += pair.child.amount;
        }
    };
    fold_orders(db, step, add).await
}

pub(crate) async fn amount_per_product(db: &Client, customers: [i32; 2]) -> Result<Sums> {
    let step = move |sums: &mut Sums, pair: Pair<Order, Detail>| {
        if customers.contains(&pair.parent.customer) {
            *sums.entry(pair.child.product).or_default() += pair.child.amount;
        }
    };
    fold_orders(db, step, add).await
}

/// One order in a hundred passes, so it is cheaper to scan the orders alone, and to look up the
/// details of those that pass in a group for each page.
pub(crate) async fn amount_per_product_by_lookups(
    db: &Client,
    customers: [i32; 2],
) -> Result<Sums> {
    let (mut sums, mut paging) = (Sums::new(), PagingState::start());
    loop {
        let (orders, next) = db
            .query_page("SELECT id, customer FROM orders", (), paging)
            .await?;
        let mut group = QueryGroup::new();
        for order in orders.rows::<(i32, i32)>()? {
            let (id, customer) = order?;
            if customers.contains(&customer) {
                group.add(db.query(
                    "SELECT product, amount FROM details WHERE order_id = ?",
                    (id,),
                ));
            }
        }
        for details in group.try_run().await? {
            for detail in details.rows()? {
                add(&mut sums, [detail?]);
            }
        }
        match next.into_paging_control_flow() {
            ControlFlow::Continue(next) => paging = next,
            ControlFlow::Break(()) => return Ok(sums),
        }
    }
}

#[derive(Default)]
struct Days {
    amounts: Sums,
    orders: Sums,
    order_is_counted: bool,
}

/// An order's pairs come together, so one flag counts distinct orders, with no set.
pub(crate) async fn amount_per_order_by_day(
    db: &Client,
    left_out: [i32; 2],
) -> Result<BTreeMap<i32, f64>> {
    let step = move |days: &mut Days, pair: Pair<Order, Detail>| {
        if pair.starts_key {
            days.order_is_counted = false;
        }
        if !left_out.contains(&pair.child.product) {
            *days.amounts.entry(pair.parent.day).or_default() += pair.child.amount;
            if !days.order_is_counted {
                *days.orders.entry(pair.parent.day).or_default() += 1;
                days.order_is_counted = true;
            }
        }
    };
    let combine = |total: &mut Days, part: Days| {
        add(&mut total.amounts, part.amounts);
        add(&mut total.orders, part.orders);
    };
    let Days {
        amounts, orders, ..
    } = fold_orders(db, step, combine).await?;
    Ok(amounts
        .into_iter()
        .map(|(day, amount)| (day, amount as f64 / orders[&day] as f64))
        .collect())
}
