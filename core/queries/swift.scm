[(simple_identifier) (type_identifier)] @name
[(comment) (multiline_comment)] @comment
[(line_string_literal) (multi_line_string_literal) (raw_string_literal)] @string
(interpolated_expression) @use
[(function_declaration) (init_declaration) (lambda_literal) (protocol_function_declaration)] @function
[(class_body) (enum_class_body) (protocol_body)] @class
[(statements) (for_statement) (if_statement) (while_statement) (switch_entry) (catch_block)] @scope
(function_declaration name: (simple_identifier) @declaration @outer)
(class_declaration name: (type_identifier) @declaration)
[(parameter name: (simple_identifier) @declaration) (lambda_parameter name: (simple_identifier) @declaration)
 (pattern bound_identifier: (_) @declaration) (property_declaration name: (_) @declaration)]
(statements (property_declaration name: (_) @declaration) @after)
(statements (property_declaration name: (pattern bound_identifier: (_) @declaration)) @after)
(for_statement item: (pattern (_) @declaration) collection: (_) @after)
(if_statement bound_identifier: (_) @declaration . "=" . (_) @after)
(while_statement bound_identifier: (_) @declaration . "=" . (_) @after)
(guard_statement bound_identifier: (_) @declaration @shadow . "=") @after
(import_declaration) @import @word
[(navigation_suffix suffix: (_) @member) (prefix_expression "." (simple_identifier) @member)]
(enum_entry name: (_) @field)
(parameter external_name: (_) @word)
; A parameter's only name is also its label at calls.
((parameter !external_name name: (simple_identifier) @shorthand) (#set! renamed "{old} {new}"))
(value_argument name: (_) @keyword)
(value_arguments) @arguments
(statements (control_transfer_statement) @exit)
