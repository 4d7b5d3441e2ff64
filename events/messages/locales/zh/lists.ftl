list = { $items }
    .separator = 、
clauses = { $items }
    .separator = ；
and_more = { $names } 等另外 { $count } 项
