/* An intrusive, circular, doubly linked list. The head is a link that no item owns. */
#ifndef THAL_LIST_H
#define THAL_LIST_H

#include <stdbool.h>

typedef struct thal_link {
    struct thal_link *previous;
    struct thal_link *next;
} thal_link;

/* The body may remove `link`, but no other item. */
#define THAL_LIST_EACH(link, head)                                                                 \
    for (thal_link *link = (head)->next, *link##_after = (link)->next; (link) != (head);           \
         (link) = link##_after, link##_after = (link)->next)

static inline void thal_list_init(thal_link *head)
{
    head->previous = head->next = head;
}

static inline bool thal_list_is_empty(const thal_link *head)
{
    return head->next == head;
}

/* Puts `link` before `position`: at the end of the list, when that is its head. */
static inline void thal_list_insert(thal_link *position, thal_link *link)
{
    link->previous = position->previous;
    link->next = position;
    link->previous->next = link;
    position->previous = link;
}

/* Leaves `link` as an empty list, so removing it again is harmless. */
static inline void thal_list_remove(thal_link *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    thal_list_init(link);
}

#endif
