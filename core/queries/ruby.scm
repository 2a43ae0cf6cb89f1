[(identifier) (constant) (hash_key_symbol)] @name
(comment) @comment
[(string) (heredoc_body) (regex) (string_array) (symbol_array) (simple_symbol) (subshell)] @string
(interpolation) @use
[(method) (singleton_method)] @function @closed
[(class) (module)] @class
[(block) (do_block) (lambda)] @scope
[(method_parameters) (block_parameters) (lambda_parameters)] @declaration
[(optional_parameter value: (_) @use) (keyword_parameter value: (_) @use)]
[(assignment left: (_) @implicit @after) (operator_assignment left: (_) @implicit @after)
 (for pattern: (_) @implicit @after) (in_clause pattern: (_) @implicit) (exception_variable) @implicit]
[(call) (element_reference)] @use
[(call method: (_) @member) (scope_resolution name: (_) @member)]
[(instance_variable) (class_variable)] @member
[(method name: (_) @field @outer) (singleton_method name: (_) @field @outer)]
(pair key: (hash_key_symbol) @key value: (_))
((pair key: (hash_key_symbol) !value) @shorthand (#set! renamed "{old}: {new}"))
(method_parameters) @parameters
(argument_list) @arguments
[(body_statement [(return) (break) (next)] @exit) (then [(return) (break) (next)] @exit)]
