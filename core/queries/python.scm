(identifier) @name
(comment) @comment
(string) @string
(interpolation) @use
[(format_specifier) (type_conversion)] @string
(format_expression) @use
[(function_definition) (lambda)] @function
(class_definition) @class @hidden
[(list_comprehension) (set_comprehension) (dictionary_comprehension) (generator_expression)] @scope
(_ body: (_) . (for_in_clause right: (_) @outer))
(function_definition name: (_) @declaration @outer)
(function_definition return_type: (_) @outer)
(class_definition name: (_) @declaration @outer)
(class_definition superclasses: (_) @outer)
[(parameters) (lambda_parameters)] @declaration @parameters
(default_parameter value: (_) @use @outer)
(typed_parameter type: (_) @use @outer)
(typed_default_parameter type: (_) @use @outer value: (_) @use @outer)
(for_in_clause left: (_) @declaration)
(assignment left: (_) @assignment)
(for_statement left: (_) @assignment)
(named_expression name: (_) @assignment)
(as_pattern_target) @assignment
(case_pattern) @assignment
(class_pattern . (dotted_name) @use)
(dotted_name (identifier) (identifier)) @use
(keyword_pattern . (identifier) @key)
[(attribute) (subscript)] @use
(global_statement) @global
(nonlocal_statement) @nonlocal
[(import_statement) (import_from_statement) (future_import_statement)] @import
(import_statement name: (dotted_name . (_) @assignment))
(import_from_statement name: (dotted_name) @assignment)
(import_from_statement module_name: (_) @word)
(aliased_import name: (_) @member alias: (_) @assignment)
(dotted_name (identifier) (identifier) @member)
(attribute attribute: (_) @member)
(keyword_argument name: (_) @keyword)
(pair key: (string . (string_start) . (string_content) . (string_end)) @key)
(argument_list) @arguments
(block [(return_statement) (raise_statement) (break_statement) (continue_statement)] @exit)
