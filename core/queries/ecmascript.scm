[(identifier) (shorthand_property_identifier) (shorthand_property_identifier_pattern)] @name
(comment) @comment
[(string) (template_string) (regex)] @string
(template_substitution) @use
[(function_declaration) (generator_function_declaration) (function_expression) (generator_function)
 (arrow_function) (method_definition)] @function
(class_body) @class
[(statement_block) (for_statement) (for_in_statement) (catch_clause) (switch_body)] @scope
(function_declaration name: (_) @declaration @outer)
(generator_function_declaration name: (_) @declaration @outer)
(function_expression name: (_) @declaration)
(class_declaration name: (_) @declaration)
(formal_parameters) @declaration @parameters
(arrow_function parameter: (_) @declaration)
(catch_clause parameter: (_) @declaration)
(lexical_declaration (variable_declarator name: (_) @declaration))
(variable_declaration (variable_declarator name: (_) @assignment))
(for_in_statement kind: ["let" "const"] left: (_) @declaration)
(for_in_statement kind: "var" left: (_) @assignment)
(assignment_pattern right: (_) @use)
(object_assignment_pattern right: (_) @use)
(computed_property_name) @use
(import_statement) @import
(import_clause) @declaration
(import_specifier name: (_) @member alias: (_))
(export_specifier alias: (_) @member)
[(property_identifier) (private_property_identifier)] @member
(method_definition name: (property_identifier) @field @outer)
(pair key: [(property_identifier) (string)] @key)
(pair_pattern key: (property_identifier) @member)
([(shorthand_property_identifier) (shorthand_property_identifier_pattern)] @shorthand
 (#set! renamed "{old}: {new}"))
(arguments) @arguments
(statement_block [(return_statement) (throw_statement) (break_statement) (continue_statement)] @exit)
(switch_case [(return_statement) (throw_statement) (break_statement) (continue_statement)] @exit)
