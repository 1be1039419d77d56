//! Answers many selectors with few EC2 listings: ask for a superset, then match each one here.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use futures::future::join_all;

use crate::binding::{Criteria, Field};
use crate::cloud::MOST_FILTER_VALUES;
use crate::fault::Lookup;
use crate::snapshot::Selectable;

/// With more sets of tag keys than this, one listing by key is cheaper than one for each set.
const MOST_SHAPES: usize = 4;

type Found<I, T> = (
    BTreeMap<Criteria, Lookup<Vec<I>>>,
    BTreeMap<I, Lookup<Option<T>>>,
);

/// Returns the ids that match each of the criteria, and everything seen or asked for by id.
pub async fn find<I: Ord + Clone + Display, T: Selectable>(
    wanted: &BTreeSet<Criteria>,
    ids: &BTreeSet<I>,
    id_of: impl Fn(&T) -> &I,
    list: impl AsyncFn(&Criteria) -> Lookup<Vec<T>>,
) -> Found<I, T> {
    let by_id = Criteria::one(Field::Id, ids);
    let searches = merge(wanted.iter().chain((!ids.is_empty()).then_some(&by_id)));
    let results = join_all(searches.iter().map(async |search| {
        let pages: Lookup<Vec<_>> = join_all(search.listings.iter().map(|criteria| list(criteria)))
            .await
            .into_iter()
            .collect();
        pages.map(|pages| pages.into_iter().flatten().collect::<Vec<_>>())
    }));

    let (mut matching, mut seen) = Found::default();
    let mut absent = Ok(());
    for (search, result) in searches.iter().zip(results.await) {
        let mut index = result.as_deref().map(Index::new);
        for &criteria in &search.answers {
            let matches = index
                .as_mut()
                .map_err(|fault| (*fault).clone())
                .map(|index| index.matching(criteria));
            let matches = matches.map(|items| {
                items
                    .map(&id_of)
                    .cloned()
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect()
            });
            if *criteria == by_id {
                absent = matches.as_ref().map(|_| ()).map_err(Clone::clone);
            }
            matching.insert(criteria.clone(), matches);
        }
        drop(index);
        seen.extend(
            result
                .into_iter()
                .flatten()
                .map(|item| (id_of(&item).clone(), Ok(Some(item)))),
        );
    }
    for id in ids {
        seen.entry(id.clone())
            .or_insert_with(|| absent.clone().map(|()| None));
    }
    (matching, seen)
}

struct Search<'a> {
    listings: Vec<Criteria>,
    answers: Vec<&'a Criteria>,
}

fn merge<'a>(wanted: impl Iterator<Item = &'a Criteria>) -> Vec<Search<'a>> {
    let mut shapes = BTreeMap::<Vec<&Field>, Vec<&Criteria>>::new();
    for criteria in wanted {
        // Ids are as narrow as a listing gets.
        let shape = if criteria.0.contains_key(&Field::Id) {
            vec![&Field::Id]
        } else {
            criteria.0.keys().collect()
        };
        shapes.entry(shape).or_default().push(criteria);
    }
    let first_tag = |shape: &[&Field]| {
        shape.iter().find_map(|field| {
            if let Field::Tag(key) = field {
                Some(key.clone())
            } else {
                None
            }
        })
    };

    let mut searches = Vec::new();
    if shapes
        .keys()
        .filter(|shape| first_tag(shape).is_some())
        .count()
        > MOST_SHAPES
    {
        let tagged: Vec<_> = shapes
            .extract_if(.., |shape, _| first_tag(shape).is_some())
            .collect();
        let keys = Criteria::one(
            Field::TagKey,
            tagged.iter().filter_map(|(shape, _)| first_tag(shape)),
        );
        searches.push(Search {
            listings: within_limit(keys),
            answers: tagged
                .into_iter()
                .flat_map(|(_, answers)| answers)
                .collect(),
        });
    }
    for (shape, answers) in shapes {
        let union = |field: &Field| {
            answers
                .iter()
                .filter_map(|criteria| criteria.0.get(field))
                .flatten()
                .cloned()
                .collect()
        };
        let superset = Criteria(
            shape
                .into_iter()
                .map(|field| (field.clone(), union(field)))
                .collect(),
        );
        searches.push(Search {
            listings: within_limit(superset),
            answers,
        });
    }
    searches
}

/// Splits the field with the most values over several listings. Dropping another field only widens
/// them.
fn within_limit(criteria: Criteria) -> Vec<Criteria> {
    let mut fields: Vec<_> = criteria.0.into_iter().collect();
    fields.sort_by_key(|(_, values)| values.len());
    let Some((widest, values)) = fields.pop() else {
        return Vec::new();
    };
    let mut room = MOST_FILTER_VALUES;
    fields.truncate(40);
    fields.retain(|(_, values)| {
        let fits = room.saturating_sub(values.len()) >= MOST_FILTER_VALUES / 2;
        room -= if fits { values.len() } else { 0 };
        fits
    });
    let listing = |chunk: &[String]| {
        Criteria(
            fields
                .iter()
                .cloned()
                .chain([(widest.clone(), chunk.iter().cloned().collect())])
                .collect(),
        )
    };
    values
        .into_iter()
        .collect::<Vec<_>>()
        .chunks(room)
        .map(listing)
        .collect()
}

/// Keeps matching from costing selectors times items.
struct Index<'a, T> {
    items: &'a [T],
    by_field: BTreeMap<Field, BTreeMap<Cow<'a, str>, Vec<&'a T>>>,
}

impl<'a, T: Selectable> Index<'a, T> {
    fn new(items: &'a [T]) -> Self {
        Self {
            items,
            by_field: BTreeMap::new(),
        }
    }

    fn matching<'c>(
        &mut self,
        criteria: &'c Criteria,
    ) -> impl Iterator<Item = &'a T> + use<'a, 'c, T> {
        let candidates = criteria.0.iter().map(|(field, values)| {
            let by_value = self.by_field.entry(field.clone()).or_insert_with(|| {
                let mut by_value = BTreeMap::<_, Vec<_>>::new();
                for item in self.items {
                    item.values(field)
                        .into_iter()
                        .for_each(|value| by_value.entry(value).or_default().push(item));
                }
                by_value
            });
            values
                .iter()
                .filter_map(|value| by_value.get(value.as_str()))
                .flatten()
                .copied()
                .collect::<Vec<_>>()
        });
        candidates
            .min_by_key(Vec::len)
            .into_iter()
            .flatten()
            .filter(|item| item.matches(criteria))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::prelude::*;

    use super::*;
    use crate::snapshot::Instance;

    fn tags(most_values: usize) -> impl Strategy<Value = BTreeMap<String, BTreeSet<String>>> {
        prop::collection::btree_map(
            "[a-d]",
            prop::collection::btree_set("[0-9]{1,3}|x|y|z", 1..=most_values),
            1..3,
        )
    }

    fn tagged((n, tags): (usize, BTreeMap<String, BTreeSet<String>>)) -> Instance {
        let first = |(key, mut values): (_, BTreeSet<_>)| (key, values.pop_first().unwrap());
        Instance {
            id: format!("i-{n:02}").as_str().into(),
            tags: tags.into_iter().map(first).collect(),
            ..Instance::default()
        }
    }

    fn by_tags(tags: BTreeMap<String, BTreeSet<String>>) -> Criteria {
        Criteria(
            tags.into_iter()
                .map(|(key, values)| (Field::Tag(key), values))
                .collect(),
        )
    }

    fn search(
        fleet: &[Instance],
        wanted: &BTreeSet<Criteria>,
    ) -> (
        BTreeMap<Criteria, Lookup<Vec<crate::ids::InstanceId>>>,
        usize,
    ) {
        let calls = Cell::new(0);
        let list = async |criteria: &Criteria| {
            assert!(criteria.0.values().map(BTreeSet::len).sum::<usize>() <= MOST_FILTER_VALUES);
            calls.set(calls.get() + 1);
            Ok(fleet
                .iter()
                .filter(|instance| instance.matches(criteria))
                .cloned()
                .collect())
        };
        let no_ids = BTreeSet::new();
        let found = futures::FutureExt::now_or_never(find(
            wanted,
            &no_ids,
            |instance: &Instance| &instance.id,
            list,
        ));
        (found.unwrap().0, calls.get())
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]
        #[test]
        fn merged_listings_find_what_each_selector_would_alone(
            fleet in prop::collection::vec(tags(1), 0..30),
            wanted in prop::collection::vec(tags(150), 1..12),
        ) {
            let fleet: Vec<_> = fleet.into_iter().enumerate().map(tagged).collect();
            let wanted = wanted.into_iter().map(by_tags).collect();
            let (found, _) = search(&fleet, &wanted);
            for criteria in &wanted {
                let matching = fleet.iter().filter(|instance| instance.matches(criteria));
                let alone: Vec<_> = matching.map(|instance| instance.id.clone()).collect();
                prop_assert_eq!(&found[criteria], &Ok(alone));
            }
        }
    }

    #[test]
    fn a_hundred_selectors_cost_one_listing_whether_or_not_they_share_a_key() {
        for key in [|_| "role".to_owned(), |n| format!("app-{n}")] {
            let wanted = (0..100)
                .map(|n| Criteria::one(Field::Tag(key(n)), [n]))
                .collect();
            assert_eq!(search(&[], &wanted).1, 1);
        }
    }
}
