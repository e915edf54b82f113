# What any shared object links in order to have a hidden copy of jansson.
add_library(shapecut-hidden-jansson OBJECT cmake/jansson_stdin.c)
target_link_options(shapecut-hidden-jansson INTERFACE LINKER:--wrap=stdin LINKER:--exclude-libs,ALL)

# libshapecut-model. The shared one has hidden copies of the runtime's few helpers that it uses.
add_library(shapecut-model SHARED runtime/base/error.c runtime/base/sized.c runtime/base/word.c)
add_library(shapecut-model-static STATIC)
foreach(library shapecut-model shapecut-model-static)
    target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:shapecut-modelfile> $<BUILD_INTERFACE:bundled::jansson>)
    target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/modelfile/include>)
endforeach()
target_link_libraries(shapecut-model PUBLIC shapecut PRIVATE $<BUILD_INTERFACE:shapecut-hidden-jansson>)
target_link_libraries(shapecut-model-static PUBLIC shapecut-static)
set_target_properties(shapecut-model PROPERTIES EXPORT_NAME model VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH $ORIGIN)
set_target_properties(shapecut-model-static PROPERTIES EXPORT_NAME model_static OUTPUT_NAME shapecut-model)
add_library(shapecut::model ALIAS shapecut-model)
add_library(shapecut::model_static ALIAS shapecut-model-static)
