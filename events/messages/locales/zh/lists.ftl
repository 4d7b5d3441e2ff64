list = { $items }
    .separator = 、
clauses = { $items }
    .separator = ；
and_more = { $names } 及另外 { $count } 项
