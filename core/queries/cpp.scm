; inherits: c
(raw_string_literal) @string
(lambda_expression) @function
[(for_range_loop) (if_statement) (while_statement) (switch_statement) (catch_clause)] @scope
(for_range_loop declarator: (_) @declaration right: (_) @after)
(optional_parameter_declaration declarator: (_) @declaration)
[(optional_parameter_declaration default_value: (_) @use) (condition_clause (declaration value: (_) @use))]
(lambda_capture_initializer left: (_) @declaration right: (_) @outer)
(qualified_identifier name: [(identifier) (type_identifier)] @member)
[(class_specifier name: (type_identifier) @declaration) (alias_declaration name: (_) @declaration)]
(compound_statement (throw_statement) @exit)
