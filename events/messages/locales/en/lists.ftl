list = { $items }
    .separator = {", "}
clauses = { $items }
    .separator = {"; "}
and_more = { $names } and { $count } more
